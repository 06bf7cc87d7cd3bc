"""A strict stand-in for CuPy, on which the product's real CUDA host code runs without a GPU.

- `memory`: poisoned allocations, and the check that kernels stay inside them.
- `arrays`: device arrays that do not mix with host arrays, and read float32 subnormals as zero.
- `kernels`: each launch is checked against the compiled kernel, then interpreted.
- `shortcuts`: caches that make the interpreter fast enough.
- `sparse`: CuPy's sparse matrices.
- `modules`: these under CuPy's names.
"""
