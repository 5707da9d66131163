"""Compiles every Cython module under src/. All other metadata is in pyproject.toml."""

import os

from Cython.Build import cythonize
from setuptools import Extension, setup

# Python's own flags ask for debug tables, which double the time that an install takes.
modules = Extension("*", ["src/**/*.pyx"], extra_compile_args=[] if os.name == "nt" else ["-O2", "-g0"])

setup(
    ext_modules=cythonize([modules], include_path=["src"], language_level=3),
    options={"build_ext": {"parallel": os.cpu_count() or 1}},
)
