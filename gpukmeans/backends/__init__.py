"""Where the arithmetic happens. Every backend gives the same bits."""

# This comes first, so that it sees the source from which the other modules are read.
from gpukmeans.runtime import version as version
