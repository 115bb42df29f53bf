PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PRETEND_GPU := $(BIN)/python -m tests.pretend_gpu

.PHONY: install demo test docs lint check-gpu rehearse-gpu check-wheel check-statistics check-compile soak test-thorough test-slurm bench bench-growth bench-operations bench-sharding bench-sparse bench-sweep

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python -m pet experiment=demo

test: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile -m "not thorough"
	$(PRETEND_GPU) $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -m "gpu and not thorough"

test-thorough: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal -m thorough
	$(PRETEND_GPU) $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -m "gpu and thorough"

docs: install
	$(BIN)/python -m tests.keys_page

soak: install
	$(BIN)/python -m tests.soak

test-slurm: install
	$(BIN)/python -m pytest tests/sweep/test_slurm.py --slurm

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# This installs nothing, so that it also runs in an environment that came with the machine.
check-gpu:
	$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) -m tests.check_gpu $(ARGUMENTS)

rehearse-gpu: install
	$(PRETEND_GPU) $(BIN)/python -m tests.check_gpu --toy

check-wheel: install
	$(BIN)/python -m tests.check_wheel

check-statistics: install
	$(BIN)/python experiments/verdicts.py

check-compile: install
	$(BIN)/python -m pytest tests/models/test_compiling.py --compile-backend inductor

bench: install
	$(BIN)/python -m pip install --constraint constraints.txt trl
	$(BIN)/python experiments/bench.py

bench-growth: install
	$(BIN)/python experiments/growth.py

bench-operations: install
	$(PRETEND_GPU) $(BIN)/python experiments/operations.py

bench-sharding: install
	$(BIN)/python experiments/sharding.py

bench-sparse: install
	$(BIN)/python experiments/sparse.py

bench-sweep: install
	$(BIN)/python experiments/sweeps.py
