"""Races against other libraries. docs/benchmarks.md has the method and the figures."""
