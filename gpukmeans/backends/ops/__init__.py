"""Everything beyond the protocol, written once on it and on the backend's array module."""

from gpukmeans.backends.ops.distances import *  # noqa: F403
from gpukmeans.backends.ops.minimizers import *  # noqa: F403
from gpukmeans.backends.ops.operation import *  # noqa: F403
from gpukmeans.backends.ops.rows import *  # noqa: F403
from gpukmeans.backends.ops.sampling import *  # noqa: F403
from gpukmeans.backends.ops.sums import *  # noqa: F403
