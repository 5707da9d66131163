"""Compiles every Cython module under src/. All other metadata is in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import setup

setup(ext_modules=cythonize("src/**/*.pyx", include_path=["src"], language_level=3))
