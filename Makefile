PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: run test lint crash-test accuracy-test bench docs

run: $(READY)
	$(BIN)/expframe $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

crash-test: $(READY)
	$(BIN)/pytest -m slow -s tests/test_crashes.py

accuracy-test: $(READY)
	$(BIN)/pytest -m slow -s tests/test_accuracy.py tests/test_sparse_data.py $(ARGS)

bench: $(READY)
	$(BIN)/python benchmarks/checkpoint_cost.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/dead_rank.py
	$(BIN)/python benchmarks/matchers.py

docs: $(READY)
	$(BIN)/python docs/generate_keys.py > docs/keys.md

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
