# Every target installs what it needs first. docs/development.md describes them.

# Whatever is slow to make lives outside the checkout, where a fresh clone finds it again.
export SERRATE_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/serrate
export CCACHE_DIR := $(SERRATE_CACHE)/ccache
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
# ccache hashes the locale, so a shell with another one would compile everything again.
export LANG := C.UTF-8
export HF_HUB_CACHE ?= $(SERRATE_CACHE)/models
export ORT_DISABLE_TELEMETRY := 1
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell getconf _NPROCESSORS_ONLN)

PYTHON := "$(SERRATE_CACHE)/venv/bin/python"
PYTHON_WITH_SERRATE := PYTHONPATH="$(CURDIR)/build/release/python" $(PYTHON)
CONFIGURE := cmake --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache --preset
CTEST = SERRATE_NODE_MODELS="$$($(PYTHON) tests/support/node_models.py)" ctest --preset
CPP_FILES = $(shell find $(wildcard benchmarks cli examples include python src tests) -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: build demo dist docs fuzz fuzzers gpu-bundle test test-cpp test-extras test-fuzz test-gpu-models test-install test-packages test-python test-pretrained test-sanitizers lint format bench clean configure setup-demo setup-test
.NOTPARALLEL:

build: configure
	cmake --build --preset release

demo: configure
	cmake --build --preset release --target python_package serrate_command
	$(PYTHON_WITH_SERRATE) examples/nearest_sentences.py $(ARGS)

test: setup-test lint test-cpp test-sanitizers test-fuzz test-python test-gpu-models test-packages

# The wheel is built as deep as build/release and with its compiler and flags, so the compiler's cache has all its objects.
# It takes the system's Ninja too, where scikit-build-core would prefer the Python package that NNCF brings.
dist: setup-test
	rm -rf dist build/bare
	$(PYTHON) -m build --no-isolation --sdist
	CXX=$${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=ccache $(PYTHON) -m build --no-isolation --wheel --outdir build/bare \
	  -Cbuild-dir=build/wheel -Ccmake.define.SERRATE_WERROR=ON -Ccmake.define.CMAKE_MAKE_PROGRAM="$$(command -v ninja)"
	PATH="$(SERRATE_CACHE)/venv/bin:$$PATH" auditwheel repair --wheel-dir dist build/bare/*.whl
	$(PYTHON) scripts/add_licences.py dist/*.whl

test-packages: build dist
	scripts/check_packages.sh wheel

test-install: build
	scripts/check_packages.sh git

test-extras: setup-test build
	$(PYTHON_WITH_SERRATE) scripts/check_extras.py $(ARGS)

test-cpp: build
	$(CTEST) release

test-sanitizers: setup-demo
	$(CONFIGURE) sanitizers
	cmake --build --preset sanitizers --target test_programs
	$(CTEST) sanitizers

# The seeds are written with the release build's package.
fuzzers: setup-test build
	$(CONFIGURE) sanitizers
	cmake --build --preset sanitizers --target fuzzers

test-fuzz: fuzzers
	$(PYTHON_WITH_SERRATE) tests/fuzz/run.py --replay

fuzz: fuzzers
	$(PYTHON_WITH_SERRATE) tests/fuzz/run.py $(ARGS)

test-python: setup-test build
	$(PYTHON_WITH_SERRATE) -m pytest $(ARGS)

test-gpu-models: setup-test build
	$(PYTHON_WITH_SERRATE) -m pytest --device=cuda @tests/cuda/model_tests.txt $(ARGS)

test-pretrained: setup-test build
	$(PYTHON_WITH_SERRATE) -m pytest -m pretrained $(ARGS)

# mypy reads the stubs that the build generates.
lint: setup-test build
	@clang-format --dry-run --Werror $(CPP_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy build/release/python/serrate $(wildcard benchmarks examples scripts)
	$(PYTHON) scripts/tidy.py

format: setup-test
	@clang-format -i $(CPP_FILES)
	$(PYTHON) -m ruff check --fix-only
	$(PYTHON) -m ruff format

docs: setup-test build
	$(PYTHON_WITH_SERRATE) scripts/operator_table.py
	$(PYTHON_WITH_SERRATE) scripts/reference.py
	$(PYTHON_WITH_SERRATE) scripts/surface.py

bench: setup-test build
	$(PYTHON_WITH_SERRATE) -m benchmarks $(ARGS)

gpu-bundle: setup-test
	scripts/gpu_bundle.sh dist/serrate-gpu.tar.gz

clean:
	rm -rf build dist

configure: setup-demo
	$(CONFIGURE) release -DPython_EXECUTABLE=$(PYTHON)

setup-demo setup-test:
	@scripts/setup.sh $(@:setup-%=%)
