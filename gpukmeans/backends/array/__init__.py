"""The plain backend: one source for NumPy and CuPy."""
