PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test oldest lint bench kernels notebooks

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

# The GPU kernels for every supported card, on the oldest supported Triton and on the installed one.
# The old one cannot disassemble for the newest cards, so it borrows the installed one's tools.
KERNEL_TESTS = $(BIN)/python -m pytest -n auto tests/test_cuda_machine_code.py tests/test_margins.py
TOOLS = $$($(BIN)/python -c "import triton; print(triton.__path__[0])")/backends/nvidia/bin
kernels: $(VENV)/has-test $(VENV)/triton-3.6
	$(KERNEL_TESTS) --every-card
	TRITON_CUOBJDUMP_PATH=$(TOOLS)/cuobjdump PYTHONPATH=$(VENV)/triton-3.6 $(KERNEL_TESTS) --every-card

$(VENV)/triton-3.6: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ "triton==3.6.*"

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
