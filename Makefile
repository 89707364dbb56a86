# Every target sets up what it needs in $(VENV). `make demo MODEL=file.onnx` tries your own model.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
HAS_DEVICE := $(BIN)/lowerdeck devices >/dev/null 2>&1
OPENCL_DRIVER := $(HAS_DEVICE) || $(BIN)/pip install --quiet --disable-pip-version-check 'pyopencl[pocl]'

.PHONY: demo test lint docs install clean

demo: $(VENV)/.installed
	@$(BIN)/lowerdeck demo $(if $(MODEL),"$(MODEL)")
	@$(OPENCL_DRIVER) || true
	@if $(HAS_DEVICE); then echo; $(BIN)/lowerdeck demo --target opencl $(if $(MODEL),"$(MODEL)"); \
	else echo "There is no OpenCL driver for this machine, so that half of the demo is left out."; fi

test: $(VENV)/.installed-dev
	@$(OPENCL_DRIVER)
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto $(TESTS)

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
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[pictures]'
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.installed
