# The targets do their own set-up, in .venv. They need Python 3.10+ and a C++17 compiler.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PYTEST := -m pytest -n 2 --dist loadfile
EMULATED_PYTHON := VENV=$(abspath $(VENV)) tests/cuda/on-emulated-gpu
NATIVE := $(shell find cc ops ort -type f)
FORMATTED := $(NATIVE) $(shell find tests examples -name '*.h' -o -name '*.c' -o -name '*.cc' -o -name '*.cuh')

.PHONY: demo test test-slow test-emulated test-oldest-keras lint format docs benchmark gpu-check
.PHONY: gpu-rehearsal fuzz fuzzers wheel release-check pythons-check bazel-check install

demo: install
	@echo "Running the demo."
	@$(BIN)/tf-sparseconv demo

# Each test is in exactly one of these two, unless it is `large`. tests/conftest.py says which.
test: install
	$(BIN)/python $(PYTEST) -m "not slow and not large"

test-slow: install
	$(BIN)/python $(PYTEST) -m "slow and not large"

# The GPU path, on an emulated device. `make test-emulated ON_EMULATED_GPU=tests` runs all tests there.
ON_EMULATED_GPU ?= tests/cuda/on_device tests/nn/test_convolution.py tests/nn/test_gradients.py \
	tests/nn/test_reductions.py tests/ops tests/primitives/test_devices.py \
	tests/primitives/test_fusion.py tests/model/test_model_on_gpu.py -k "not instruction_sets"
test-emulated: install
	$(EMULATED_PYTHON) $(PYTEST) $(ON_EMULATED_GPU)

test-oldest-keras: install
	$(BIN)/python -m release.oldest_keras $(PYTEST) tests/model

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

# Zensical needs Python 3.11 or later. It reads the docstrings from the source, so needs no build.
docs: $(VENV)/.tools
	$(BIN)/pip install -q -r requirements-docs.txt
	$(BIN)/zensical build --clean --strict

wheel:
	$(PYTHON) -m release.wheel

release-check: wheel
	$(PYTHON) -m release.check

PYTHONS ?= python3.12 python3.13
pythons-check:
	$(PYTHON) -m release.pythons $(PYTHONS)

bazel-check: $(VENV)/.tools
	$(BIN)/python -m release.bazel

benchmark: install
	$(BIN)/python -m benchmarks

# This one installs nothing: it needs nvcc, CMake, and a Python with NumPy and pybind11.
gpu-check:
	PYTHONPATH=tests/support:$$PYTHONPATH $(PYTHON) tests/cuda/gpu_check.py --steps $(STEPS)

gpu-rehearsal: install
	$(EMULATED_PYTHON) tests/cuda/gpu_check.py --rehearse --seconds 1800 --steps $(STEPS)

# Needs clang with libFuzzer. Findings are written to build/fuzz.
FUZZ_SECONDS ?= 600
FUZZERS := fuzz_attention fuzz_coordinates fuzz_handles fuzz_lists fuzz_points
fuzz: $(FUZZERS)

$(FUZZERS): fuzzers
	cd build/fuzz && mkdir -p $@ && tests/native/$@ -max_total_time=$(FUZZ_SECONDS) -max_len=512 $@

fuzzers: $(VENV)/.tools
	cd tests/support && $(BIN)/python -c "import native_build; native_build.build_fuzzers('$(FUZZERS)'.split())"

install: $(VENV)/.installed

# Shows pip's large downloads and the compiler's count of files. The rest is shown only on failure.
PROGRESS := (Downloading|Using cached) .* MB\)|Installing collected packages|\[[0-9]+/[0-9]+\] .*
WITH_PROGRESS = 2>&1 | tee $@.log | sed -nuE 's,^ *($(PROGRESS)).*,  \1,p' || { cat $@.log; exit 1; }

$(VENV)/.tools:
	@echo "Step 1 of 2: installing TensorFlow and the build tools in $(VENV)."
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install "setuptools>=77" "tensorflow>=2.20" pybind11 cmake ninja $(WITH_PROGRESS)
	@touch $@

# Without build isolation, TensorFlow is fetched once and rebuilds are incremental.
$(VENV)/.installed: $(VENV)/.tools $(NATIVE) CMakeLists.txt cmake/* setup.py pyproject.toml
	@echo "Step 2 of 2: compiling tf_sparseconv. The first build takes 5 to 10 minutes on two cores."
	@PATH="$(BIN):$$PATH" TFSC_BUILD_DIR="$(CURDIR)/build/native" \
		$(BIN)/pip install -v --no-build-isolation -e ".[io,test]" $(WITH_PROGRESS)
	@touch $@
