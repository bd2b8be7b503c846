PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install
SIDE_BY_SIDE := OMP_NUM_THREADS=1 $(BIN)/pytest -n logical --maxprocesses 4 --dist loadfile

.PHONY: setup demo test test-unit test-cluster lint

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev]'
	touch $@

demo: setup
	RAYGEST_DATA= $(BIN)/raygest louo --recipe demo

test-unit: setup
	$(SIDE_BY_SIDE) -m 'not integration and not slow and not ray'

test: setup
	$(SIDE_BY_SIDE) -m 'not slow and not ray'
	$(BIN)/pytest -m 'ray and not slow'

test-cluster: setup
	$(BIN)/pytest -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
