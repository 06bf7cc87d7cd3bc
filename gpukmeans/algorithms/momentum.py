"""Lloyd's algorithm with a running start.

Late iterations creep on in much the same direction. Carrying centers on along their last step
(Nesterov, 1983) covers that ground in about a third of the iterations.
"""

from gpukmeans.backends.protocol import Array
from gpukmeans.backends.shard import Shard

MOMENTUM = 0.875


class Momentum:
    """Turns each iteration's centers into those that the next one starts from."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.previous: Array | None = None
        self.n_steps = 0

    def __call__(self, centers: Array) -> Array:
        previous, self.previous = self.previous, centers
        self.n_steps += 1
        if previous is None:
            return centers
        share = min(self.n_steps / (self.n_steps + 2), MOMENTUM)
        return self.shard.as_centers(centers + share * (centers - previous))
