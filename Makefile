# Needs Python 3.11 or later, make and Node. Every target does its own set-up.

PYTHON ?= python3
VENV ?= .venv
UV := $(or $(shell command -v uv 2>/dev/null),.tools/uv/bin/uv)
BIN := $(VENV)/bin

.PHONY: setup report test test-slow test-quick lint lock-check

report: setup
	$(BIN)/jaxcross $(ARGS)

setup: $(VENV)/.synced

test: setup
	$(BIN)/pytest -n auto --maxprocesses=4 --dist=loadfile -m "not slow" $(ARGS)

test-slow: setup
	$(BIN)/pytest -n auto --maxprocesses=4 --dist=loadfile -m slow $(ARGS)

test-quick: setup
	$(BIN)/pytest -n auto --maxprocesses=4 --dist=loadfile -m "quick and not slow" $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p jaxcross

lock-check: | $(UV)
	$(UV) lock --check

$(VENV)/.synced: pyproject.toml uv.lock | $(UV)
	UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --frozen --all-extras --python $(PYTHON) $(SYNC_ARGS)
	touch $@

.tools/uv/bin/uv:
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv
