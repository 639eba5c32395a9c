PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmarks

demo: .venv/.runtime
	$(BIN)/locust -f locustfiles/flash_sale.py --headless

# Tests marked `live` judge figures that need a core to themselves, so they run alone afterwards.
test: .venv/.development .tools/botocore/.installed
	$(BIN)/pytest -q -n 3 --dist worksteal -m "not live"
	$(BIN)/pytest -q -m live

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry harness

benchmarks: .venv/.development
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.runtime

# The tests compare the standard retry preset with botocore 1.45 or later, which aioboto3 keeps out of .venv.
.tools/botocore/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet "botocore>=1.45,<2"
	touch $@
