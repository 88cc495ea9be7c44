PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
# A pinned torch, so that an installer with a CPU build at hand takes it.
TORCH := torch==2.13.0

.PHONY: demo test lint stress bench wheel protos clean

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

# Compiled first, since the many child processes of the tests write no bytecode.
test: $(VENV)/.test
	$(BIN)/python -m compileall -q snapshot
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# All 200 kills and 10,000 mutations, of which `test` runs a few.
stress: $(VENV)/.test
	SNAPSHOT_STRESS=1 $(BIN)/python -m pytest -n 2 --timeout 3000 -s tests/reliability/test_kills.py tests/reliability/test_mutations.py

bench: .venv-bench/.ready
	.venv-bench/bin/python -m compileall -q snapshot
	.venv-bench/bin/python -m benchmarks $(ARGS)

wheel: $(VENV)/.base
	$(BIN)/python .ci/check_install.py $(ARGS)

# An old protoc, whose output every protobuf from 5 on loads.
protos:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/python -m pip install --quiet grpcio-tools==1.62.3 'setuptools<80'
	.venv-protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. snapshot/formats/protos/*.proto

clean:
	rm -rf .venv* .tools build dist *.egg-info

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(PIP) $(TORCH)
	$(PIP) --editable '.[test]'
	touch $@

.venv-bench/.ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet $(TORCH)
	.venv-bench/bin/python -m pip install --quiet $(TORCH) --editable '.[s3]' --requirement benchmarks/requirements.txt
	touch $@
