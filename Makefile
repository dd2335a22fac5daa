# make              builds the libraries and build/planish
# make install      installs them under PREFIX, staged in DESTDIR; make uninstall removes them
# make demo         installs what is missing, builds, and asks a small model a question
# make test         installs what is missing and runs the tests (test-c and test-python are halves)
# make test-vulkan  tests the Vulkan back end on a software driver (see docs/vulkan.md)
# make lint         checks format, static analysis and types
#
# CUDA_TARGETS names the NVIDIA cards to build for: all, or for make demo those that are present.
# PYTHON_ENV names a Python environment that already has tests/requirements.txt and PyTorch.

BUILD ?= build
CMAKE_FLAGS ?=
NVCC_FLAGS ?=
CUDA_TARGETS ?= all
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
PYTHON_ENV ?= .venv
PREFIX ?= /usr/local

python = $(PYTHON_ENV)/bin/python
sources = $(shell find $(wildcard include src cli server tests examples bench python) \
	-name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')
shell_scripts = .ci/run $(wildcard scripts/*) cli/completion/planish.bash
# The package is checked as built, since two of its modules are generated.
typed_python = $(shell find bench examples scripts -name '*.py') python/bindings.py $(BUILD)/python/planish

define build
	CMAKE_GENERATOR=Ninja cmake -S . -B $(BUILD) -DPLANISH_NVCC_FLAGS="$(NVCC_FLAGS)" \
		-DPLANISH_CUDA_TARGETS="$(CUDA_TARGETS)" $(1) $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS)
endef

.PHONY: all install uninstall setup demo lint clean
.PHONY: test test-c test-python test-vulkan test-build python-env
.NOTPARALLEL:

all:
	@scripts/system-packages --check build
	$(call build)

install: all
	@scripts/install "$(BUILD)" "$(PREFIX)"

uninstall:
	@scripts/install --undo "$(PREFIX)"

setup:
	@scripts/system-packages build vulkan

demo: CUDA_TARGETS = present
demo: setup all
	$(BUILD)/planish run HuggingFaceTB/SmolLM2-135M-Instruct "Why does bread rise?"

# Some tests build Planish again as a user would, and find the objects in ccache.
test-%: export CMAKE_C_COMPILER_LAUNCHER ?= ccache
test-%: export CCACHE_BASEDIR ?= $(CURDIR)

test: test-c test-python

test-c: test-build
	ctest --test-dir $(BUILD) --output-on-failure --parallel $(JOBS)
	@grep -h ' skipped: ' $(BUILD)/Testing/Temporary/LastTest.log | sort -u

test-python: test-build python-env
	PLANISH_BUILD=$(abspath $(BUILD)) $(python) -m pytest

test-vulkan: test-build python-env
	@scripts/system-packages vulkan metal
	@scripts/test-vulkan $(BUILD) $(python)

test-build:
	@scripts/system-packages build test
	$(call build,-DPLANISH_TESTS=ON -DPLANISH_PYTHON=ON)

python-env:
	@$(if $(filter .venv,$(PYTHON_ENV)),scripts/python-env .venv)

lint: test-build python-env
	@scripts/system-packages lint
	@clang-format --dry-run --Werror $(sources)
	shellcheck $(shell_scripts)
	$(python) -m ruff check .
	$(python) -m ruff format --check .
	MYPYPATH=$(BUILD)/python $(python) -m mypy $(typed_python)
	@scripts/tidy $(BUILD) $(JOBS)

clean:
	rm -rf $(BUILD) $(BUILD)-sanitize build-aarch64 build-macos build-threads
