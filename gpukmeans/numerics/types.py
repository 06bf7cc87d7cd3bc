"""Names for arrays."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = Any  # NumPy's or CuPy's
HostArray: TypeAlias = NDArray[Any]
