"""The sums behind a silhouette."""

from gpukmeans.backends.cpu.jit.compiling import kernel
from gpukmeans.backends.ops import SilhouetteSums
from gpukmeans.numerics.types import HostArray


@kernel
def add_distances(distances: HostArray, seen: SilhouetteSums, seeing: SilhouetteSums) -> None:
    """See `protocol.Backend.add_distances`."""
    running = seeing.running
    for j in range(len(distances)):
        weight = seen.weights[j]
        for i in range(len(running)):
            running[i] += weight * distances[j, i]
        if seen.closing[j] > 0:
            for i in range(len(running)):
                if seeing.labels[i] == seen.labels[j]:
                    seeing.own[i] = running[i]
                else:
                    seeing.other[i] = min(seeing.other[i], running[i] / seen.closing[j])
                running[i] = 0.0
