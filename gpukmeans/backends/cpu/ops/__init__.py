"""Distances, sums and sampling."""
