PYTHON ?= python3
PYTHON_312 ?= python3.12
PYTHON_313 ?= python3.13
BIN := .venv/bin
READY := .venv/installed
DEMOS := demo_dense,demo_sparse,demo_detection,demo_classification,demo_depth

.PHONY: run test long-test gpu-test versions-test lint gate baselines slurm-test crash-test accuracy-test same-bits bench bench-all docs

run: $(READY)
	$(BIN)/expframe $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

long-test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m 'long and not slow' $(ARGS)

gpu-test: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt lightning
	$(BIN)/python benchmarks/gpu.py outputs/gpu-report.md $(ARGS)

versions-test:
	$(PYTHON_312) -m venv build/oldest
	build/oldest/bin/pip install torch==2.11.0 torchvision==0.26.0 --editable '.[onnx,test]'
	build/oldest/bin/pytest -n 2 -m versions tests/test_versions.py
	$(PYTHON_313) -m venv build/newest
	build/newest/bin/pip install --editable '.[test]'
	build/newest/bin/pytest -m versions tests/test_versions.py -k default_run

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: $(READY)
	$(BIN)/expframe -m experiment=$(DEMOS) benchmark=full_accuracy launch.jobs=2 \
		'benchmark.file=baselines/$${hydra:runtime.choices.experiment}.json' $(ARGS)

baselines: $(READY)
	for file in baselines/*.json; do \
		$(BIN)/expframe baseline $$file experiment=$$(basename $$file .json) \
			train.threads=1 benchmark.seeds=6 || exit; \
	done

slurm-test: $(READY)
	tests/with_slurm.sh $(BIN)/pytest -m slurm tests/sweeps/test_slurm.py tests/test_guides.py $(ARGS)

crash-test: $(READY)
	$(BIN)/pytest -m slow -s tests/launch/test_crashes.py

accuracy-test: $(READY)
	$(BIN)/pytest -m slow -s --ignore tests/launch/test_crashes.py $(ARGS)

same-bits: $(READY)
	$(BIN)/python benchmarks/same_bits.py $(or $(REF),HEAD) $(ARGS)

bench: $(READY)
	$(BIN)/pip install --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/tasks.py $(ARGS)

bench-all: bench
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/int8.py
	$(BIN)/python benchmarks/data_path.py
	$(BIN)/python benchmarks/coco_scoring.py
	$(BIN)/python benchmarks/check_scale.py
	$(BIN)/python benchmarks/identity_scale.py
	$(BIN)/python benchmarks/analysis_scale.py
	$(BIN)/python benchmarks/fsdp_memory.py
	$(BIN)/python benchmarks/checkpoint_cost.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/dead_rank.py
	$(BIN)/python benchmarks/matchers.py
	$(BIN)/python benchmarks/sweeps.py
	$(BIN)/python benchmarks/sweep_start.py
	$(BIN)/python benchmarks/shards.py scale
	$(BIN)/python benchmarks/gate_speed.py

docs: $(READY)
	$(BIN)/python docs/generate.py
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
