"""Time the GPU screen with other tile sizes, and print this card's lines for `tiles.TILES`."""

import argparse
import itertools
import math
import sys
import time

import numpy as np

from gpukmeans import DeviceError
from gpukmeans.backends.cuda import tiles
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.backends.cuda.tiles import BYTES, HALF, Tile

# The columns on which each line is timed; the first screen name is the one in `tiles.py`.
LINES = {
    ("HALF", HALF, True): (128, 256),
    ("HALF", HALF, False): (768,),
    ("BYTES", BYTES, True): (256,),
    ("BYTES", BYTES, False): (768,),
}
CHOICES = {
    "rows": (64, 128, 256),
    "centers": (64, 128),
    "depth": (32, 64, 128),
    "classes": (8, 16),
    "warps": (4, 8),
    "stages": (2, 3, 4),
}


def neighbors(tile: Tile, rows_stay: bool) -> list[Tile]:
    """Return the tiles that differ in one size, or in rows and warps together."""
    found = [
        tile._replace(**{name: value})
        for name, values in CHOICES.items()
        for value in values
        if name != "depth" or not rows_stay
    ]
    pairs = itertools.product(CHOICES["rows"], CHOICES["warps"])
    return found + [tile._replace(rows=rows, warps=warps) for rows, warps in pairs]


def time_screen(screen: str, n_rows: int, n_features: int, n_clusters: int) -> float:
    """Return the seconds for scoring every row once, or infinity if the tile does not fit."""
    from gpukmeans.backends.cuda.assigner import ScreenedRows

    backend = open_backend(None)
    X = np.random.default_rng(0).standard_normal((n_rows, n_features), np.float32)
    rows, centers = backend.load(X), backend.put(X[:n_clusters].astype(np.float64))
    try:
        screened = ScreenedRows(backend, rows.values, n_clusters, backend.frame_of(rows), screen)
    except DeviceError:
        return math.inf
    seconds = []
    for _ in range(3):
        screened.restart()
        with backend.active():  # which ends by waiting for the card
            start = time.perf_counter()
            screened.assign(rows, centers)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=131_072)
    parser.add_argument("--clusters", type=int, default=8192)
    parser.add_argument("--rounds", type=int, default=2, help="steps away from the present tile")
    options = parser.parse_args()
    kind = tiles.kind_of(open_backend(None).card)

    for (name, screen, rows_stay), widths in LINES.items():
        key, seconds = (screen, rows_stay, kind), {}
        best = tiles.TILES[key]
        waiting = [best]
        for _ in range(options.rounds + 1):
            for tile in waiting:
                if tile not in seconds:
                    tiles.TILES[key] = tile
                    times = [time_screen(screen, options.rows, d, options.clusters) for d in widths]
                    seconds[tile] = sum(times)
                    print(f"# {key} {tuple(tile)}: {1e3 * sum(times):.2f} ms", file=sys.stderr)
            best = tiles.TILES[key] = min(seconds, key=seconds.get)
            waiting = neighbors(best, rows_stay)
        print(f'    ({name}, {rows_stay}, "{kind}"): Tile{tuple(best)},', flush=True)


if __name__ == "__main__":
    main()
