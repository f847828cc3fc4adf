PYTHON ?= python3
TASK ?= rms_norm
BUDGET ?= 60s
BIN := .venv/bin

.PHONY: run test lint

run: .venv/installed
	$(BIN)/autoforge optimize $(TASK) --budget $(BUDGET)

# With a GPU the tests take turns, since two at once would disturb each other's timings.
test: .venv/installed
	$(BIN)/pytest -n $(if $(wildcard /dev/nvidia0),0,auto) --maxprocesses 4 --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q autoforge harness
	touch $@
