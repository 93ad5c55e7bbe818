# The targets do their own set-up, in .venv. They need Python 3.10+ and a C++17 compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
EMULATED_PYTHON := VENV=$(abspath $(VENV)) tests/cuda/on-emulated-gpu
NATIVE := $(shell find cc ops -type f)
FORMATTED := $(NATIVE) $(shell find tests examples -name '*.h' -o -name '*.c' -o -name '*.cc' -o -name '*.cuh')

.PHONY: demo test test-emulated test-oldest-keras lint format docs benchmark gpu-check
.PHONY: gpu-rehearsal fuzz fuzzers wheel release-check bazel-check install

demo: install
	$(BIN)/tf-sparseconv demo

test: install
	$(BIN)/python -m pytest -n 2 --dist loadfile

# The GPU path, on an emulated device. `make test-emulated ON_EMULATED_GPU=tests` runs all tests there.
ON_EMULATED_GPU ?= tests/cuda/on_device tests/test_convolution.py tests/test_devices.py \
	tests/test_fusion.py tests/test_gradients.py tests/test_model_on_gpu.py \
	tests/test_neighbor_lists.py tests/test_reductions.py -k "not instruction_sets"
test-emulated: install
	$(EMULATED_PYTHON) -m pytest -n 2 --dist loadfile $(ON_EMULATED_GPU)

test-oldest-keras: install
	$(BIN)/python -m release.oldest_keras -m pytest -n 2 --dist loadfile \
		tests/keras_models tests/test_hooks.py tests/test_keras.py

lint: install
	$(BIN)/pip install -q -r requirements-lint.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

format: install
	$(BIN)/pip install -q -r requirements-lint.txt
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(FORMATTED)

docs: install
	$(BIN)/pip install -q -r requirements-docs.txt
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

wheel:
	$(PYTHON) -m release.wheel

release-check: wheel
	$(PYTHON) -m release.check

bazel-check: $(VENV)/.tools
	$(BIN)/python -m release.bazel

benchmark: install
	$(BIN)/python -m benchmarks

# This one installs nothing: it needs nvcc, CMake, and a Python with NumPy and pybind11.
gpu-check:
	PYTHONPATH=tests:$$PYTHONPATH $(PYTHON) tests/cuda/gpu_check.py --steps $(STEPS)

gpu-rehearsal: install
	$(EMULATED_PYTHON) tests/cuda/gpu_check.py --rehearse --seconds 1800 --steps $(STEPS)

# Needs clang with libFuzzer. Findings are written to build/fuzz.
FUZZ_SECONDS ?= 600
FUZZERS := fuzz_coordinates fuzz_handles fuzz_lists
fuzz: $(FUZZERS)

$(FUZZERS): fuzzers
	cd build/fuzz && mkdir -p $@ && tests/native/$@ -max_total_time=$(FUZZ_SECONDS) -max_len=512 $@

fuzzers: $(VENV)/.tools
	cd tests && $(BIN)/python -c "import native_build; native_build.build_fuzzers('$(FUZZERS)'.split())"

install: $(VENV)/.installed

$(VENV)/.tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "setuptools>=77" "tensorflow>=2.20" pybind11 cmake ninja
	touch $@

# Without build isolation, TensorFlow is fetched once and rebuilds are incremental.
$(VENV)/.installed: $(VENV)/.tools $(NATIVE) CMakeLists.txt cmake/* setup.py pyproject.toml
	PATH="$(BIN):$$PATH" TFSC_BUILD_DIR="$(CURDIR)/build/native" \
		$(BIN)/pip install -q --no-build-isolation -e ".[io,test]"
	touch $@
