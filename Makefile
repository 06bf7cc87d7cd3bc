PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test emulate oldest lint bench kernels notebooks

demo: $(VENV)/has-demo
	$(BIN)/python -m gpukmeans demo

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto $(PYTEST_FLAGS)

# The suite on the oldest version of each dependency that pyproject.toml allows.
# Some of them call each other in deprecated ways.
oldest:
	mkdir -p $(VENV)
	grep -oE '"[a-z0-9-]+(\[[a-z,]+\])?>=[0-9.]+' pyproject.toml \
		| sed -E 's/"|\[.*\]//g; s/>=/==/' > $(VENV)/oldest.txt
	$(MAKE) test VENV=$(VENV)/oldest PIP_FLAGS="--constraint $(VENV)/oldest.txt" \
		PYTEST_FLAGS="-W ignore::DeprecationWarning $(PYTEST_FLAGS)"

lint: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(VENV)/has-notebooks
	$(BIN)/jupyter-execute --timeout 300 notebooks/*.ipynb

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.cpu $(BENCH_FLAGS)

# The GPU tests on emulated cards: all of them on the newest Triton, and a short suite for older
# cards on the oldest.
EMULATE = $(BIN)/python -m pytest -n auto $(PYTEST_FLAGS) --emulate
OLD_TRITON = PYTHONPATH=$(VENV)/triton-3.6
emulate: $(VENV)/has-emulator $(VENV)/triton-3.6
	$(EMULATE) 90
	$(OLD_TRITON) $(EMULATE) 89 -m short
	$(OLD_TRITON) $(EMULATE) 75 -m short

# The kernels' machine code for every supported card, on both Tritons.
# The old one cannot disassemble for the newest cards, so it borrows the installed one's tools.
KERNEL_TESTS = $(EMULATE) 90 --every-card tests/backends/cuda/test_machine_code.py
TOOLS = $$($(BIN)/python -c "import triton; print(triton.__path__[0])")/backends/nvidia/bin
kernels: $(VENV)/has-emulator $(VENV)/triton-3.6
	$(KERNEL_TESTS)
	TRITON_CUOBJDUMP_PATH=$(TOOLS)/cuobjdump $(OLD_TRITON) $(KERNEL_TESTS)

$(VENV)/triton-3.6: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ "triton==3.6.*"

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
