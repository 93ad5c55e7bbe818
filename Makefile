# The targets do their own set-up, in .venv. They need Python 3.10 to 3.14 and a C++17 compiler.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
LOCK := requirements-lock.txt
PIP_INSTALL := $(BIN)/pip install --constraint $(LOCK)
PYTEST := -m pytest -n 2 --dist loadfile
EMULATED_PYTHON := VENV=$(abspath $(VENV)) tests/cuda/on-emulated-gpu
NATIVE := $(shell find cc ops ort -type f)
FORMATTED := $(NATIVE) $(shell find tests examples benchmarks -name '*.h' -o -name '*.c' -o -name '*.cc' -o -name '*.cu*')

# GPU code is slow to compile, so it is built only for a GPU that is here, or if these ask for it.
TFSC_CUDA_ARCHITECTURES ?= $(if $(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU '),native)
TFSC_CUDA ?= $(if $(TFSC_CUDA_ARCHITECTURES),AUTO,OFF)
SWITCHES := TFSC_CUDA="$(TFSC_CUDA)" TFSC_CUDA_ARCHITECTURES="$(TFSC_CUDA_ARCHITECTURES)"
BUILD_SETTINGS := $(SWITCHES) TFSC_BUILD_DIR="$(CURDIR)/build/native"

.PHONY: demo test test-slow test-native test-emulated test-oldest-keras test-newest
.PHONY: benchmark gpu-check gpu-rehearsal fuzz fuzzers wheel release-check bazel-check
.PHONY: lint format docs lock install always

demo: install
	@echo "Running the demo."
	@$(BIN)/tf-sparseconv demo --plot demo.png

# Each test is in exactly one of these three, unless it is `large`. tests/conftest.py says which.
test: install
	$(BIN)/python $(PYTEST) -m "not slow and not native and not large"

test-slow: install
	$(BIN)/python $(PYTEST) -m "slow and not large"

test-native: install
	$(BIN)/python $(PYTEST) -m native tests/native tests/cuda

# The GPU path, on an emulated device. `make test-emulated ON_EMULATED_GPU=tests` runs all tests there.
ON_EMULATED_GPU ?= tests/cuda/on_device tests/nn/test_convolution.py tests/nn/test_gradients.py \
	tests/nn/test_reductions.py tests/ops tests/primitives/test_devices.py \
	tests/primitives/test_fusion.py tests/model/test_model_on_gpu.py -k "not instruction_sets"
test-emulated: install
	$(EMULATED_PYTHON) $(PYTEST) $(ON_EMULATED_GPU)

# The slow ones, such as the sweeps, run on it in the release check.
ON_OLDEST_KERAS ?= not slow
test-oldest-keras: install
	$(BIN)/python -m release.oldest_keras $(PYTEST) tests/model -m "$(ON_OLDEST_KERAS)"

# Installs as a user would today: with build isolation, and without the lock. It shares CMake's
# files with `install`, so only what depends on Python or TensorFlow is compiled again.
NEWEST_PYTHON ?= python3.14
test-newest: $(BIN)/uv
	$(BIN)/uv venv --clear --no-python-downloads --python $(NEWEST_PYTHON) build/newest
	$(BUILD_SETTINGS) $(BIN)/uv pip install --no-cache --no-config --python build/newest \
		".[io,dask,onnx,safetensors]"
	cd build/newest && bin/tf-sparseconv info --check && bin/tf-sparseconv demo --steps 3

# One file serves every platform and Python. uv leaves the registry's address out of this format.
lock: $(BIN)/uv
	printf '%s\n' auditwheel patchelf uv | $(BIN)/uv pip compile --quiet --upgrade --no-annotate \
		--universal --python-version 3.10 --custom-compile-command "make lock" -o $(LOCK) \
		- pyproject.toml --extra io --extra test requirements-docs.txt requirements-lint.txt

lint: install
	$(PIP_INSTALL) -q -r requirements-lint.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

format: install
	$(PIP_INSTALL) -q -r requirements-lint.txt
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(FORMATTED)

# Zensical needs Python 3.11 or later. It reads the docstrings from the source, so needs no build.
docs: $(VENV)/.tools
	$(PIP_INSTALL) -q -r requirements-docs.txt
	$(BIN)/zensical build --clean --strict

wheel:
	$(PYTHON) -m release.wheel

release-check: wheel
	$(PYTHON) -m release.check
	$(MAKE) test-native TFSC_CUDA=AUTO TFSC_CUDA_ARCHITECTURES="75 90"
	$(MAKE) test-oldest-keras ON_OLDEST_KERAS=slow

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
FUZZERS := fuzz_attention fuzz_boxes fuzz_coordinates fuzz_handles fuzz_lists fuzz_points
fuzz: $(FUZZERS)

$(FUZZERS): fuzzers
	cd build/fuzz && mkdir -p $@ && tests/native/$@ -max_total_time=$(FUZZ_SECONDS) -max_len=512 $@

fuzzers: $(VENV)/.tools
	cd tests/support && $(BIN)/python -c "import native_build; native_build.build_fuzzers('$(FUZZERS)'.split())"

install: $(VENV)/.installed

# Shows pip's large downloads and the compiler's count of files. The rest is shown only on failure.
PROGRESS := (Downloading|Using cached) .* MB\)|Installing collected packages|\[[0-9]+/[0-9]+\] .*
WITH_PROGRESS = 2>&1 | tee $@.log | sed -nuE 's,^ *($(PROGRESS)).*,  \1,p' || { cat $@.log; exit 1; }

$(BIN)/pip:
	@$(PYTHON) -m venv $(VENV)

$(BIN)/uv: $(LOCK) | $(BIN)/pip
	$(PIP_INSTALL) -q uv
	@touch $@

$(VENV)/.tools: $(LOCK) | $(BIN)/pip
	@echo "Step 1 of 2: installing TensorFlow and the build tools in $(VENV)."
	@$(PIP_INSTALL) cmake ninja pybind11 setuptools tensorflow $(WITH_PROGRESS)
	@touch $@

# It is written only when the switches change, which then causes a rebuild.
$(VENV)/.switches: always | $(BIN)/pip
	@echo '$(SWITCHES)' | cmp -s - $@ || echo '$(SWITCHES)' > $@

# Without build isolation, TensorFlow is fetched once and rebuilds are incremental.
$(VENV)/.installed: $(VENV)/.tools $(VENV)/.switches $(NATIVE) CMakeLists.txt cmake/* setup.py pyproject.toml
	@echo "Step 2 of 2: compiling tf_sparseconv. The first build takes some minutes."
	@PATH="$(BIN):$$PATH" $(BUILD_SETTINGS) \
		$(PIP_INSTALL) -v --no-build-isolation -e ".[io,test]" $(WITH_PROGRESS)
	@touch $@
