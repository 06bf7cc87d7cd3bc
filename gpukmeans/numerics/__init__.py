"""The exact arithmetic that every backend shares, written once for NumPy and CuPy."""

# Imported first, so that its hash is of the same source that the other modules are read from.
from gpukmeans.runtime import version as version
