PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
# Processes for one suite. `.ci/run` has several suites run at once instead, with 0 each.
WORKERS ?= 2
PYTEST := -m pytest -n $(WORKERS)
# A pinned torch, so that an installer with a CPU build at hand takes it.
TORCH := torch==2.13.0

SLOW := inputs reliability pipelines projects trainers stores
LONGEST := tests/writers tests/provider tests/keys
FOLDERS := $(sort $(patsubst %/,%,$(dir $(wildcard tests/*/test_*.py))))
MAIN := $(LONGEST) $(filter-out $(LONGEST) $(SLOW:%=tests/%),$(FOLDERS))

NEWER := 3.12 3.13 3.14 3.15
# Those that need no library that a new Python may lack. Each Python has its own bytecode, which the first ones read.
ON_NEWER := tests/keys/test_{entries,fields,reach,pythons}.py tests/inputs/test_code_observer.py
# Whole programs, and what leans on the importer and the C interface. `make stress` runs them on every newer Python.
ON_NEWEST := tests/keys/test_changes.py \
	tests/inputs/test_{extension,inputs,sources,late_imports,loader,paths,streams,locks,memory_caches,makers,edits_during_a_pass,threads}.py
GUESSING := tests/inputs/test_{inputs,indirect_inputs,native,secrets,handles}.py tests/writers/test_{reuse,staleness}.py
# The oldest that the docs claim, with the companions that they need.
OLD_TRAINERS := accelerate==1.8.1 lightning==2.5.2 transformers==4.53.3 trl==0.19.1 \
	datasets==4.0.0 huggingface_hub==0.34.4 kernels==0.6.2 tokenizers==0.21.4
EXTENSION := snapshot/_libc.c $(wildcard snapshot/c/*.h)
STRICT := -shared -fPIC -O2 -g -Wall -Wextra -Werror
# Compiles the extension for the Python $(1), with the flags $(2), into the folder $(3).
compile = $(CC) $(STRICT) $(2) -I"$$($(1) -c 'import sysconfig; print(sysconfig.get_path("include"))')" snapshot/_libc.c -ldl \
	-o $(3)/_libc"$$($(1) -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')"

SHELL := bash
.PRECIOUS: .tools/python%/.libraries .tools/python%/.ready
.PHONY: demo test $(MAIN) top-tests compiled $(SLOW) old-trainers guessing pythons free-threaded system-python sanitize lint stress bench wheel protos clean

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

# A process for each folder, so that it loads only that folder's libraries. A third job fills the others' waits.
test: $(VENV)/.test compiled
	$(MAKE) --no-print-directory --jobs 3 --output-sync top-tests $(MAIN)

$(MAIN):
	$(BIN)/python -m pytest $@

top-tests:
	$(BIN)/python -m pytest tests/test_*.py

# The many child processes of the tests write no bytecode.
compiled: $(VENV)/.test
	$(BIN)/python -m compileall -q snapshot

# What a pass is seen to read, and what watching it must leave alone. It needs a C compiler.
inputs: $(VENV)/.test
	$(BIN)/python $(PYTEST) tests/inputs

# Faults of storage, kills, races, damaged files and workers.
reliability: $(VENV)/.test
	$(BIN)/python $(PYTEST) tests/reliability

# Ordinary pipelines with real libraries, each edited once, with the extension and without.
pipelines: $(VENV)/.test
	$(BIN)/python $(PYTEST) tests/pipelines

# Whole programs from many fields, as a new user would write them. It downloads a small model.
projects: $(VENV)/.test
	$(BIN)/python $(PYTEST) tests/projects

# Real trainers, the guides and the examples. It downloads two small models.
trainers: $(VENV)/.test .tools/minio/.ready
	$(BIN)/python $(PYTEST) --dist loadgroup tests/trainers

# The parallel plans and packs again, with the oldest trainers in front of the newest.
old-trainers: .tools/old-trainers/.ready
	PYTHONPATH=$(CURDIR)/.tools/old-trainers USE_TF=0 $(BIN)/python $(PYTEST) \
		--dist loadgroup tests/trainers/test_{plans,packs,resuming}.py -k 'not killed'

# One suite on every kind of store, each with a server on loopback. It needs micromamba.
stores: $(VENV)/.test .tools/minio/.ready .tools/azurite/.ready
	$(BIN)/python $(PYTEST) tests/stores

# The tests of inputs as they run where there is no extension. `make stress` adds those of Python's own reads.
guessing: $(VENV)/.test
	SNAPSHOT_NO_EXTENSION=1 $(BIN)/python $(PYTEST) $(GUESSING)

# The tests of keys and inputs on each newer Python, and the extension on one without the GIL. It needs micromamba.
pythons: $(NEWER:%=python-%) free-threaded

python-%: .tools/python%/.ready
	PYTHONPATH=$(CURDIR) .tools/python$*/bin/python $(PYTEST) -k 'not tokenizer' $(ON_NEWER) \
		$(if $(filter $*,$(lastword $(NEWER))),$(ON_NEWEST))

free-threaded: .tools/free-threaded/.ready
	mkdir -p build/free-threaded && $(call compile,.tools/free-threaded/bin/python,,build/free-threaded)
	cd build/free-threaded && $(CURDIR)/.tools/free-threaded/bin/python -c 'import sys, _libc; sys.exit(sys._is_gil_enabled())'

# The extension in the machine's own Python 3.11, which may be linked otherwise than that of the environment.
system-python: $(VENV)/.test
	PYTHONPATH=$(CURDIR):$(abspath $(VENV))/lib/python3.11/site-packages python3 $(PYTEST) tests/inputs/test_{extension,loader,native}.py

# A strict build of the extension, tested under the sanitizers in a copy of the package.
sanitize: $(VENV)/.test
	rm -rf build/sanitize && mkdir -p build/sanitize && cp -rp snapshot tests pyproject.toml build/sanitize
	$(call compile,$(BIN)/python,-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all,build/sanitize/snapshot)
	cd build/sanitize && LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		PYTHONPATH=$$PWD SNAPSHOT_REQUIRE_EXTENSION=1 $(abspath $(BIN))/python -m pytest tests/inputs/test_{extension,loader}.py

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The full sweeps, of which other targets run a part: kills, mutations, resumes, generated classes, pipelines, Pythons.
stress: $(VENV)/.test pythons
	SNAPSHOT_STRESS=1 $(BIN)/python $(PYTEST) --timeout 3000 -s tests/reliability/test_kills.py tests/reliability/test_mutations.py tests/trainers/test_sharded.py
	SNAPSHOT_STRESS=1 $(BIN)/python $(PYTEST) tests/pipelines -k without_the_extension
	SNAPSHOT_STRESS=1 $(BIN)/python $(PYTEST) tests/trainers/test_resuming.py -k from_a_step
	SNAPSHOT_STRESS=1 $(BIN)/python $(PYTEST) tests/keys/test_entries.py -k generated
	SNAPSHOT_NO_EXTENSION=1 $(BIN)/python $(PYTEST) tests/inputs $(addprefix --ignore tests/inputs/test_,extension.py loader.py late_imports.py duckdb.py)
	for version in $(NEWER); do PYTHONPATH=$(CURDIR) .tools/python$$version/bin/python $(PYTEST) -k 'not tokenizer' $(ON_NEWEST) || exit; done

bench: .venv-bench/.ready
	.venv-bench/bin/python -m compileall -q snapshot
	.venv-bench/bin/python -m benchmarks $(ARGS)

wheel: $(VENV)/.test
	$(BIN)/python .ci/check_install.py $(ARGS)

# An old protoc, whose output every protobuf from 5 on loads.
protos:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/python -m pip install --quiet grpcio-tools==1.62.3 'setuptools<80'
	.venv-protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. snapshot/formats/protos/*.proto

clean:
	rm -rf .venv* .tools snapshot/*.so build dist *.egg-info

.tools/old-trainers/.ready: $(VENV)/.test
	$(PIP) --upgrade --no-deps --target $(@D) $(OLD_TRAINERS)
	touch $@

.tools/minio/.ready:
	test -x $(@D)/bin/minio || micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge minio-server
	touch $@

.tools/azurite/.ready:
	test -x $(@D)/bin/npm || micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge nodejs
	PATH=$(CURDIR)/$(@D)/bin:$$PATH npm install --global --silent --prefix $(CURDIR)/$(@D) azurite
	touch $@

.tools/python%/.libraries:
	test -x $(@D)/bin/python || micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python=$* pip
	$(@D)/bin/python -m pip install --quiet attrs hypothesis ipython nbformat omegaconf pandas pyarrow pydantic pytest pytest-timeout pytest-xdist
	touch $@

# One at a time, since each install builds in the checkout.
.tools/python%/.ready: pyproject.toml $(EXTENSION) .tools/python%/.libraries | $(VENV)/.test
	flock .tools $(@D)/bin/python -m pip install --quiet --editable .
	$(call compile,$(@D)/bin/python,,snapshot)
	$(@D)/bin/python -m compileall -q snapshot
	touch $@

.tools/optimized/.ready:
	test -x $(@D)/bin/python || micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.11
	touch $@

.tools/free-threaded/.ready:
	test -x $(@D)/bin/python || micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python-freethreading=3.14
	touch $@

$(VENV)/.base: pyproject.toml $(EXTENSION)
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
	# LitData brings it, nothing here uses it, and a build for another torch stops transformers from loading.
	.venv-bench/bin/python -m pip uninstall --quiet --yes torchvision
	touch $@
