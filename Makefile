# Each target makes the virtual environment first, if it is not there.
#
#   make demo       train five models on three real tables, and print the tables
#   make test       the tests that take a few minutes
#   make test-all   those, and the slow ones
#   make test-lowest, make test-newest   `make test` with the oldest and newest libraries allowed
#   make lint       ruff and mypy
#   make bench      the speed and memory ratios
#   make gpu        the tests and the benchmark that need a GPU
#
# TORCH_INDEX names a package index to take torch from, such as PyTorch's own for its CPU build.
# `make gpu GPU_PYTHON=python3` installs nothing, for a machine that has its own torch.

PYTHON ?= python3
VENV ?= .venv
TORCH_INDEX ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-slow test-all test-lowest test-newest lint bench gpu kernels

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(if $(TORCH_INDEX),$(PIP) --index-url "$(TORCH_INDEX)" torch)
	$(PIP) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(PIP) --editable ".[dev,bench,cluster,rivals,onnx]"
	touch $@

demo: $(VENV)/installed
	$(BIN)/python -m examples.demo

# Compiled once here, and not by each test process at the same time.
kernels: $(VENV)/installed-dev
	$(BIN)/python -c "import qfbench; qfbench.ForestRegressor(n_trees=16, max_steps=1).fit([[0], [1]], [0, 1])"

test: kernels
	$(PYTEST) -m "not slow"

test-slow: kernels
	$(PYTEST) -m slow

test-all: test test-slow

# Only the project's own dependencies are at their lowest. The tools of the tests are the newest.
# `TORCH=torch==2.13.0` puts that torch in place of the oldest or newest, which is a long download.
test-lowest test-newest: test-%:
	$(PYTHON) -m venv --clear build/$*
	build/$*/bin/python -m tests.requirements $* $(TORCH) > build/$*/requirements.txt
	build/$*/bin/python -m pip install --requirement build/$*/requirements.txt --editable ".[dev,bench,cluster,rivals,onnx]"
	touch build/$*/installed build/$*/installed-dev
	$(MAKE) test VENV=build/$*

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.step
	$(BIN)/python -m benchmarks.overheads
	$(BIN)/python -m benchmarks.booster_memory
	$(BIN)/python -m benchmarks.download

gpu: $(if $(GPU_PYTHON),,$(VENV)/installed-dev)
	$(or $(GPU_PYTHON),$(BIN)/python) -m pytest -m "gpu and not slow" tests/forest
	$(or $(GPU_PYTHON),$(BIN)/python) -m benchmarks.gpu
