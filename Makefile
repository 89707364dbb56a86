# Every target sets up what it needs in $(VENV). `make demo MODEL=file.onnx` tries your own model.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --editable
# pip compiles an ordinary install to bytecode, but not an editable one.
PRECOMPILE := $(BIN)/python -m compileall -q *.py $(dir $(wildcard */__init__.py))
CHECK_DEVICE := $(BIN)/lowerdeck devices --check >/dev/null
# Where the install fails, the demo and the tests go on without OpenCL, and say why.
OPENCL_DRIVER := $(CHECK_DEVICE) 2>/dev/null || { \
	echo "There is no good OpenCL driver. Trying Intel's for x86-64 Linux, in $(VENV) (830 MB, under Intel's licence)."; \
	$(INSTALL) '.[opencl-cpu]' || true; }

.PHONY: demo test test-amd test-packages test-torch test-windows test-arm qualify mutants lint docs install clean

demo: $(VENV)/.installed
	@$(BIN)/lowerdeck demo $(if $(MODEL),"$(MODEL)")
	@echo; $(OPENCL_DRIVER)
	@if reason=$$(exec 2>&1; $(CHECK_DEVICE)); then $(BIN)/lowerdeck demo --target opencl $(if $(MODEL),"$(MODEL)"); \
	else echo "The OpenCL half of the demo is left out: $${reason#error: }"; fi

test: $(VENV)/.installed-dev
	@$(OPENCL_DRIVER)
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -rfEs -n auto $(TESTS)

# AMD's machine code in an emulator: see docs/gpus.md for what it needs.
test-amd: $(VENV)/.installed-dev
	@test -d "$$AMD_EMULATOR/test/mockgpu/amd" || { echo "Set AMD_EMULATOR to a checkout of tinygrad: see docs/gpus.md"; exit 1; }
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -rfEs -n auto tests/emulated $(TESTS)

# These two install a wheel, with PyTorch and other large packages, in an environment of their own.
EXTRA ?= build/extra
FROM_A_WHEEL = test -d $(EXTRA) || $(PYTHON) -m venv $(EXTRA); rm -rf build/lib; $(EXTRA)/bin/pip install --quiet

test-packages:
	$(FROM_A_WHEEL) '.[peers,pictures]' rapidocr-onnxruntime magika silero-vad fastembed
	$(EXTRA)/bin/python benchmarks/packages.py $(OPTIONS)

test-torch:
	$(FROM_A_WHEEL) '.[torch]' transformers pytest
	$(EXTRA)/bin/python -P -m pytest -q --noconftest tests/pytorch $(TESTS)
	$(EXTRA)/bin/python benchmarks/torch_compile.py $(OPTIONS)

# Windows' Python under Wine, and AArch64 Linux's under QEMU: see docs/systems.md.
test-windows test-arm: test-%:
	PYTHON=$(PYTHON) tests/systems/emulate.sh $* $(or $(WORK),build/$*) $(CASES)

# Tests and times every GPU of this machine, and writes qualify.md. `OPTIONS='--torch PYTHON'` names a peer.
qualify: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/qualify.py $(OPTIONS)

# How much the property tests catch: see docs/testing.md. `make mutants OPTIONS='--seed 1'` takes another sample.
mutants: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python tests/mutants/study.py $(OPTIONS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/basedpyright --pythonpath $(BIN)/python

docs: $(VENV)/.installed-dev
	$(BIN)/python docs/generate.py

install: $(VENV)/.installed-dev

clean:
	rm -rf .venv build dist *.egg-info .hypothesis .pytest_cache .ruff_cache demo.png

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lowerdeck needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[pictures]'
	@$(PRECOMPILE)
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@$(PRECOMPILE)
	@touch $@ $(VENV)/.installed
