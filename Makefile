PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-faults test-docker gpu-check lint

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e '.[dev]'
	touch $@

demo: setup
	$(BIN)/mixcore demo

test: setup
	$(BIN)/pytest

test-faults: setup
	$(BIN)/pytest -m 'faults or docker'

test-docker: setup
	$(BIN)/pytest -m docker

# Installs nothing, so that it can use a machine's own torch. ARGS is as in docs/performance.md.
gpu-check:
	$(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
