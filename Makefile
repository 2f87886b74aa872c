PYTHON ?= python3
# The version that the tests are pinned to. The package itself takes any torch that Lightning does.
TORCH ?= torch==2.13.0
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin

.PHONY: demo test test-xla test-compat lint bench

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[dev]'
	touch $@

demo: $(VENV)/.installed
	PATH="$(BIN):$$PATH" examples/demo.sh

test: $(VENV)/.installed
	tests/support/install-packages
	$(BIN)/pytest -m 'not xla' --numprocesses 2 --dist worksteal --disable-warnings

test-xla:
	tests/support/install-packages
	tests/neuron/run-xla

test-compat:
	tests/support/install-packages
	tests/run-compat

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

bench: $(VENV)/.installed
	tests/support/install-packages
	PATH="$(BIN):$$PATH" $(BIN)/python -m benchmarks
