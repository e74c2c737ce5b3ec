# Each target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Each process has one core, on which the libraries' own threads would only spin.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# The tests start hundreds of processes, each of which would compile fedreg again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-all docs bench wheels check

run: .venv/.ready
	$(BIN)/fedreg bench

test: .venv/.ready
	$(PYTEST) -m 'not slow and not install and not slurm and not tff'

test-slow: .venv/.ready
	$(PYTEST) -m slow

test-all: .venv/.ready
	$(PYTEST)

docs: .venv/.ready
	$(BIN)/python docs/generate.py

bench: .venv/.ready
	$(BIN)/tox run -m bench

# For the GPU benchmark, on a machine that has JAX, PyTorch and the usual libraries but no network.
wheels: .venv/.ready
	rm -rf dist/wheels
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist/wheels .
	$(BIN)/python -m pip download --quiet --no-deps --dest dist/wheels --only-binary :all: \
		--python-version 3.12 --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
		pfl==0.6.0 array-api-compat chardet clevercsv dill dm-tree dp-accounting fastexcel \
		multiprocess platformdirs pooch prv-accountant tomli-w

check: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.ready: pyproject.toml Makefile
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fedreg needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[tf,torch,test,lint]' torch==2.13.0 tox
	touch $@
