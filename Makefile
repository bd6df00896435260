PYTHON ?= python3
CORES ?= 2
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable '.[dev]'

.PHONY: install install-cuda demo quick test test-fast lint test-gpu bench reference shipped

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL)
	touch $@

# The default torch wheel has no code for the V100. This build runs on V100, A100 and H100.
# It starts from an empty .venv, because the two builds' CUDA libraries overwrite each other.
install-cuda:
	$(PYTHON) -m venv --clear .venv
	$(INSTALL) --extra-index-url https://download.pytorch.org/whl/cu126 \
		torch==2.14.1+cu126 torchvision==0.29.1+cu126
	touch .venv/installed

demo: install
	$(BIN)/oneshot-fl run --cores $(CORES) --configfile config/demo.yaml

# It downloads CIFAR-10, unless ONESHOT_FL_CIFAR10 names a copy.
quick: install
	$(BIN)/oneshot-fl run --cores $(CORES) --configfile config/quick.yaml \
		$(if $(ONESHOT_FL_CIFAR10),--config "datasets={cifar10: {path: \"$$ONESHOT_FL_CIFAR10\"}}")

# A file's tests share a worker, and so their fixtures. tests/conftest.py orders the files.
BY_FILE := --dist loadfile --no-loadscope-reorder

# One worker more than cores, since the Slurm tests mostly wait.
test: lint
	$(BIN)/pytest --numprocesses $$(($(CORES) + 1)) $(BY_FILE) -m 'not gpu'

test-fast: install
	$(BIN)/ruff check .
	$(BIN)/pytest --quiet --numprocesses $(CORES) $(BY_FILE) -m 'not gpu and not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two need no Snakemake. Without a .venv they use $(PYTHON) as it is.
BARE := PYTHONPATH=src $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))

test-gpu:
	$(BARE) -m pytest tests/gpu

bench:
	$(BARE) benchmarks/speed.py

reference: install
	$(BIN)/python docs/generate.py

# Declares the source as it stands to be ours. docs/development.md says when that is right.
shipped: install
	$(BIN)/python -m oneshot_fl.config.code
