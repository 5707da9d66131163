# Each target does its own set-up in .venv. Needs Python 3.11 or later and a C compiler.
#   make test ARGS='tests/config -x'      make demo PYTHON=python3.12

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
CYTHON := $(shell find src -name '*.pyx' -o -name '*.pxd')

.PHONY: help demo test lint bench fuzz faults
.NOTPARALLEL:

help:
	@echo "make demo    a throwaway MySQL under load, copied to a lake and verified"
	@echo "make test    all tests, against real servers that they start themselves"
	@echo "make lint    style, types and import rules"
	@echo "make bench   the benchmarks"
	@echo "make faults  1,000 faults under load, with every sink compared after each burst"
	@echo "make fuzz    damaged input for every decoder, under AddressSanitizer"

demo: .venv/.runtime .venv/.compiled
	$(BIN)/tailrace demo $(ARGS)

test: .venv/.dev .venv/.compiled
	$(BIN)/python -m pytest --numprocesses 3 --dist loadgroup $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .venv/.compiled
	$(BIN)/python -m benchmarks $(ARGS)

faults: .venv/.dev .venv/.compiled
	$(BIN)/python -m tests.faults $(ARGS)

fuzz: .venv/.dev .venv/.compiled
	$(BIN)/python -m tests.fuzz $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "Tailrace needs Python 3.11 or later, and $(PYTHON) is $$($(PYTHON) -V 2>/dev/null || echo not that)." \
	       "Name a newer one: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null || { \
	  echo "$(PYTHON) has no C headers. Install them (on Debian or Ubuntu: apt install python3-dev)." >&2; exit 1; }
	$(PYTHON) -m venv .venv

# An install compiles everything. After it, a changed .pyx is compiled alone, and a changed .pxd compiles all.
.venv/.runtime: pyproject.toml setup.py | $(BIN)/pip
	@echo "Installing Tailrace into .venv and compiling its decoders: a few minutes, once."
	$(PIP) install --editable '.[all]' Cython 'setuptools>=77'
	@touch $@ .venv/.compiled

.venv/.dev: pyproject.toml setup.py | $(BIN)/pip
	@echo "Installing Tailrace and its test tools into .venv and compiling its decoders: a few minutes, once."
	$(PIP) install --editable '.[dev]'
	@touch $@ .venv/.runtime .venv/.compiled

.venv/.compiled: $(CYTHON)
	$(BIN)/cythonize --quiet --inplace -3 --parallel 4 $(filter %.pyx,$(if $(filter %.pxd,$?),$^,$?))
	@touch $@
