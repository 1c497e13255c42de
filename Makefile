PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: install demo bytecode test test-cluster lint

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("raynmt needs Python 3.11 to 3.14, not %d.%d. Name one, as in: make install PYTHON=python3.14" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv
ifeq ($(shell command -v nvidia-smi),)
	@# Without a GPU, take torch's CPU build: from pip's own sources if they have it, or else from PyTorch's.
	$(BIN)/pip install --quiet '$(TORCH)+cpu' 2>/dev/null \
		|| $(BIN)/pip install --quiet '$(TORCH)' --index-url https://download.pytorch.org/whl/cpu \
		|| echo "torch's CPU build is out of reach, so the usual build is installed. It is larger, and runs on a CPU too."
endif
	$(BIN)/pip install --quiet --no-compile '$(TORCH)' --editable '.[dev,ctranslate2,embedding,transformers]'
	@# pip would compile on one core. Some packages hold files that are not meant to compile.
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@

demo: install
	$(BIN)/raynmt train demo --out runs/demo
	printf '%s\n' 'The black cat sees a white goat.' 'My tired horse follows this fox near the river.' \
		| tee /dev/stderr | $(BIN)/raynmt translate runs/demo

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile raynmt anew.
bytecode: install
	$(BIN)/python -m compileall -q raynmt tests/support

test: bytecode
	$(PYTEST) -m 'not cluster'

test-cluster: bytecode
	$(PYTEST) -m cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
