PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench kernels notebooks

demo: $(VENV)/has-demo
	$(BIN)/python -m gpukmeans demo

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto $(PYTEST_FLAGS)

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
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
