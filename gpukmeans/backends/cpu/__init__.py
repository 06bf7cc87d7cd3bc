"""Numba kernels that replace the hot operations of the plain backend."""
