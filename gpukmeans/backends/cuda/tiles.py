"""Which screen serves a problem, and with what tile sizes.

The sizes come from register counts and shared memory. `python -m benchmarks.tiles` measures
the alternatives on a card and prints the lines for TILES.
"""

from typing import NamedTuple

from gpukmeans.backends.cuda.device_info import DeviceInfo
from gpukmeans.numerics.chunks import round_up

DIRECT, POWERS, BYTES, HALF, SINGLE = "direct", "powers", "int8", "float16", "float32"

MAX_DIRECT_FEATURES = 12
# Bytes double the speed of the products but not of the rest, and leave more rows open.
MIN_BYTE_FEATURES, MAX_BYTE_FEATURES, MIN_BYTE_CLUSTERS = 256, 1 << 14, 1024
MIN_TENSOR_CORE_CAPABILITY = 80  # Triton does not use those of older cards
NARROW_CENTERS = 64  # the tile for so few
LARGE_SHARED_BYTES = 160 << 10


class Tile(NamedTuple):
    rows: int
    centers: int
    depth: int  # columns of X in one product; with no more than that, the rows stay in place
    classes: int  # of columns; the columns of a class must belong to one thread
    warps: int
    stages: int


# By screen, whether the rows stay in place, and the kind of card.
TILES = {
    (HALF, True, "hopper"): Tile(128, 128, 256, 8, 8, 2),
    (HALF, False, "hopper"): Tile(128, 128, 64, 8, 8, 4),
    (BYTES, True, "hopper"): Tile(128, 128, 512, 8, 8, 2),
    (BYTES, False, "hopper"): Tile(128, 128, 128, 8, 8, 4),
    (HALF, True, "blackwell"): Tile(128, 64, 256, 8, 8, 3),
    (HALF, False, "blackwell"): Tile(128, 64, 64, 8, 8, 4),
    (BYTES, True, "blackwell"): Tile(128, 64, 256, 16, 8, 3),
    (BYTES, False, "blackwell"): Tile(128, 64, 64, 16, 8, 4),
    (HALF, True, "large"): Tile(128, 64, 256, 16, 8, 3),
    (HALF, False, "large"): Tile(128, 64, 64, 16, 8, 4),
    (BYTES, True, "large"): Tile(128, 64, 256, 16, 8, 3),
    (BYTES, False, "large"): Tile(128, 64, 64, 16, 8, 4),
    (HALF, True, "small"): Tile(128, 64, 256, 16, 8, 2),
    (HALF, False, "small"): Tile(128, 64, 64, 16, 8, 3),
    (BYTES, True, "small"): Tile(128, 64, 256, 16, 8, 2),
    (BYTES, False, "small"): Tile(128, 64, 64, 16, 8, 3),
}
SINGLE_TILE = Tile(64, 64, 16, 16, 8, 2)


class Block(NamedTuple):
    values: int  # that a program takes at a time
    max_columns: int
    warps: int
    max_rows: int = 2048
    min_columns: int = 1


BLOCKS = {
    "magnitude_range": Block(2048, 64, 8),
    "encode_rows": Block(1024, 64, 4, max_rows=64),
    "encode_centers": Block(1024, 512, 4, max_rows=8),
    "move_rows": Block(128, 128, 1, max_rows=8),
    "add_sorted_rows": Block(256, 64, 1),
    "take_means": Block(256, 256, 8, min_columns=8),
    "extrapolate": Block(256, 256, 8, min_columns=8),
    "take_rows": Block(256, 256, 4),
}


def kind_of(card: DeviceInfo) -> str:
    if 90 <= card.capability < 120:
        return "hopper" if card.capability == 90 else "blackwell"
    return "large" if card.shared_bytes >= LARGE_SHARED_BYTES else "small"


def screens_for(card: DeviceInfo, n_features: int, n_clusters: int) -> tuple[str, ...]:
    """Return the screens to try, fastest first. Each later one leaves fewer rows open."""
    if n_features <= MAX_DIRECT_FEATURES:
        return (DIRECT,)
    if card.capability < MIN_TENSOR_CORE_CAPABILITY:
        return (SINGLE,)
    suits_bytes = MIN_BYTE_FEATURES <= n_features <= MAX_BYTE_FEATURES
    return (BYTES, HALF, SINGLE)[0 if suits_bytes and n_clusters >= MIN_BYTE_CLUSTERS else 1 :]


def power_of_two(count: int) -> int:
    """Return the least power of two that is not below `count`."""
    return 1 << (count - 1).bit_length()


def choose_tile(
    card: DeviceInfo, screen: str, n_features: int, n_clusters: int
) -> tuple[Tile, int]:
    """Return the tile, and the number of columns to which the screening copy is padded."""
    if screen in (DIRECT, POWERS, SINGLE):
        return SINGLE_TILE, round_up(n_features, SINGLE_TILE.depth)
    whole = power_of_two(n_features)
    tile = TILES[screen, True, kind_of(card)]
    if whole <= tile.depth and (whole <= 128 or 4 * n_features > 3 * whole):
        tile = tile._replace(depth=whole)
    else:
        tile = TILES[screen, False, kind_of(card)]
    if n_clusters <= NARROW_CENTERS:
        tile = tile._replace(centers=NARROW_CENTERS)
    return tile, round_up(n_features, tile.depth)


def block_for(kernel: str, n_features: int) -> tuple[int, int, int]:
    """Return the rows, columns and warps of a program, for a kernel that reads through a matrix."""
    block = BLOCKS[kernel]
    columns = min(power_of_two(max(n_features, block.min_columns)), block.max_columns)
    return min(block.values // columns, block.max_rows), columns, block.warps
