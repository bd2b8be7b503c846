PYTHON ?= python3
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
	$(BIN)/pytest -m 'not slow'

test-cluster: setup
	$(BIN)/pytest -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
