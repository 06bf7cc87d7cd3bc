"""Refusing files that unpack to far more than real data does."""

from pathlib import Path

FREE_BYTES = 1 << 28
MAX_EXPANSION = 200  # real tables shrink to a third, and the sparsest to a hundredth


def max_unpacked(path: Path) -> int:
    return FREE_BYTES + MAX_EXPANSION * path.stat().st_size


def check_unpacked(path: Path, size: int, unit: str = "bytes") -> None:
    if size > max_unpacked(path):
        raise ValueError(
            f"{path} unpacks to over {max_unpacked(path):,} {unit}, the limit for a file of its "
            "size. If it is real data, give it as plain CSV."
        )
