"""The sums behind a silhouette: each row's total distance to each cluster, added in row order."""

from gpukmeans.backends.cpu.jit.compiling import kernel
from gpukmeans.backends.ops import SilhouetteSums
from gpukmeans.numerics.types import HostArray


@kernel
def add_distances(distances: HostArray, sources: SilhouetteSums, targets: SilhouetteSums) -> None:
    """Add `distances`, which are [sources, targets], to the sums of the targets."""
    running = targets.running
    for j in range(len(distances)):
        weight = sources.weights[j]
        for i in range(len(running)):
            running[i] += weight * distances[j, i]
        if sources.closing[j] > 0:
            for i in range(len(running)):
                if targets.labels[i] == sources.labels[j]:
                    targets.own[i] = running[i]
                else:
                    targets.other[i] = min(targets.other[i], running[i] / sources.closing[j])
                running[i] = 0.0
