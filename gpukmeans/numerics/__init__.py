"""The arithmetic of the contract, written once for NumPy and CuPy."""

# This comes first, so that it sees the source from which the other modules are read.
from gpukmeans.runtime import version as version
