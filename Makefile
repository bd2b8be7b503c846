PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup demo test test-cluster lint

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: setup
	RAYGEST_DATA= $(BIN)/raygest louo --recipe demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'not slow and not ray' -n logical --maxprocesses 4 --dist loadfile
	$(BIN)/pytest -m 'ray and not slow'

test-cluster: setup
	$(BIN)/pytest -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
