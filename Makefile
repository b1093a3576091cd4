# Needs Python 3.11 or later, make and Node. Every target does its own set-up.

PYTHON ?= python3
# RESOLUTION=highest or RESOLUTION=lowest-direct sets the lock aside, for the newest libraries or
# for the declared minimums.
VENV ?= .venv$(RESOLUTION:%=-%)
UV := $(or $(shell command -v uv 2>/dev/null),.tools/uv/bin/uv)
BIN := $(VENV)/bin

.PHONY: setup report test test-slow test-quick lint lock-check

report: setup
	$(BIN)/jaxcross $(ARGS)

# uv compiles the libraries but not an editable project. Under PYTHONDONTWRITEBYTECODE, which many
# images set, every new process would then spend a second on that.
setup: $(VENV)/.synced
	@$(BIN)/python -m compileall -q benchmarks converters harness reports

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
ifdef RESOLUTION
	$(UV) venv --clear --python $(PYTHON) $(VENV)
	$(UV) pip compile --quiet --python $(VENV) --resolution $(RESOLUTION) --all-extras \
		--output-file $(VENV)/resolved.txt pyproject.toml
	$(UV) pip install --python $(VENV) --requirements $(VENV)/resolved.txt --editable . \
		--group dev $(SYNC_ARGS)
else
	UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --frozen --all-extras --python $(PYTHON) $(SYNC_ARGS)
endif
	touch $@

.tools/uv/bin/uv:
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv
