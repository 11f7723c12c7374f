PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench

demo: .venv/.installed
	$(BIN)/sumprod marginals examples/greenhouse.bif -e leaves=wilted -e alarm=quiet -t pump -t vent

test: .venv/.installed-test
	$(BIN)/pytest

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

# These two settings would slow the peers' linear algebra.
bench: benchmarks/.venv/.installed benchmarks/.venv/.installed-pgmax
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE benchmarks/.venv/bin/python -m benchmarks $(JOBS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

benchmarks/.venv/.installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv benchmarks/.venv
	benchmarks/.venv/bin/python -m pip install --quiet --editable ".[dev]" --requirement benchmarks/requirements.txt
	touch $@

# PGMax pins releases that cannot be installed together, so its own requirements are named here.
benchmarks/.venv/.installed-pgmax: | benchmarks/.venv/.installed
	benchmarks/.venv/bin/python -m pip install --quiet --no-deps pgmax==0.6.1
	benchmarks/.venv/bin/python -m pip install --quiet jax==0.7.2 jaxlib==0.7.2 cvxpy typing-extensions dynamax
	touch $@
