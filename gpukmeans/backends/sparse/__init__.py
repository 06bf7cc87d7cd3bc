"""Sparse rows, over a dense backend that keeps serving the centers."""
