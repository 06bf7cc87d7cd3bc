"""Leaving a local optimum."""
