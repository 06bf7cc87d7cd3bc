"""What we need to know about a GPU."""

from typing import NamedTuple


class DeviceInfo(NamedTuple):
    number: int  # the N of "cuda:N"
    name: str
    capability: int  # 90 for compute capability 9.0
    n_multiprocessors: int
    shared_bytes: int  # the most that one block can have
    float64_slowdown: int  # against float32
