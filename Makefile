# Each target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# The tests start hundreds of processes, each of which would compile fedreg again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-all docs bench check

run: .venv/.ready
	$(BIN)/fedreg bench

test: .venv/.ready
	$(PYTEST) -m 'not slow and not install and not tff'

test-slow: .venv/.ready
	$(PYTEST) -m slow

test-all: .venv/.ready
	$(PYTEST)

docs: .venv/.ready
	$(BIN)/python docs/generate.py

bench: .venv/.ready
	$(BIN)/tox run -m bench

check: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.ready: pyproject.toml Makefile
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fedreg needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[tf,test,lint]' tox
	touch $@
