"""Refusing files that unpack to far more than real data does."""

FREE_BYTES = 1 << 28
MAX_EXPANSION = 200  # real tables shrink to a third, and the sparsest to a hundredth


def check_unpacked(name: str, stored: int, size: int, unit: str = "bytes") -> None:
    if size > (limit := FREE_BYTES + MAX_EXPANSION * stored):
        raise ValueError(
            f"{name} unpacks to over {limit:,} {unit}, the limit for a file of its "
            "size. If it is real data, give it as plain CSV."
        )
