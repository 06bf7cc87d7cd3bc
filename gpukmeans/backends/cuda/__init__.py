"""Triton kernels that replace the hot operations of the plain backend, and their launcher."""
