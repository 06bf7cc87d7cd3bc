"""The inertia of default fits over scikit-learn's, on many families of data and every seeding path.

Each seed makes its own data. Cells give the mean ratio and the worst. Exits with 1 if a target is
missed, or if a fit leaves a cluster empty.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import cluster

from benchmarks.families import FAMILIES, HELD_OUT, Family
from benchmarks.report import print_header, print_row
from gpukmeans import KMeans
from gpukmeans.algorithms import effort
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.execution.dataset import Dataset

MEAN_TARGET, WORST_TARGET = 1.005, 1.1
PATHS = ("small", "batched", "sampled")


def path_of(X: Any, n_clusters: int) -> str:
    matrix = X if isinstance(X, np.ndarray) else SparseMatrix(X)
    data = Dataset.whole(ArrayBackend(), matrix, None)
    return PATHS[2 if effort.sample_size(data, n_clusters) else effort.is_large(data, n_clusters)]


def shapes(family: Family, path: str) -> Iterator[tuple[int, int]]:
    """Yield numbers of rows and clusters, of which the first that takes this path is used."""
    yield from family.sizes
    sampled = 8 * effort.SAMPLED_ROWS * max(family.n_clusters, 16)
    lengths = {"small": (4000, 1500, 500, 250), "batched": (50_000, 125_000), "sampled": (sampled,)}
    for n_rows in lengths[path]:
        yield n_rows, family.n_clusters


def problem(family: Family, path: str, seed: int) -> tuple[Any, np.ndarray | None, int]:
    for n_rows, n_clusters in shapes(family, path):
        rng = np.random.default_rng(seed)
        X = family.rows(rng, n_rows)
        if path_of(X, n_clusters) == path:
            return X, family.weights(rng, n_rows), n_clusters
    raise ValueError(f"No size of this family takes the {path} path.")


def peer_inertia(X: Any, weights: Any, n_clusters: int, seed: int, cached: Path | None) -> float:
    """The peer's centers are scored exactly, since its own figure suffers from cancellation."""
    if cached and cached.exists():
        return float(cached.read_text())
    model = KMeans(device="cpu")
    peer = cluster.KMeans(n_clusters, random_state=seed).fit(X, sample_weight=weights)
    model.cluster_centers_ = peer.cluster_centers_
    inertia = -model.score(X, sample_weight=weights)
    if cached:
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_text(repr(inertia))
    return inertia


def compare(name: str, path: str, seeds: range, cache: Path | None) -> tuple[str, bool]:
    """Return a cell of the table, and whether it meets the targets."""
    ratios, any_empty = [], False
    for seed in seeds:
        X, weights, n_clusters = problem((FAMILIES | HELD_OUT)[name], path, seed)
        ours = KMeans(n_clusters, random_state=seed, device="cpu").fit(X, sample_weight=weights)
        cached = cache and cache / f"{name} {X.shape[0]} {n_clusters} {seed}"
        theirs = peer_inertia(X, weights, n_clusters, seed, cached)
        ratios.append(1.0 if ours.inertia_ == theirs else np.divide(ours.inertia_, theirs))
        any_empty |= not ours.cluster_sizes_.all()
    is_met = np.mean(ratios) <= MEAN_TARGET and max(ratios) <= WORST_TARGET and not any_empty
    cell = f"{np.mean(ratios):.4f}, {max(ratios):.3f}" + ", empty" * any_empty
    return cell if is_met else f"**{cell}**", bool(is_met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*FAMILIES, *HELD_OUT]
    parser.add_argument("families", nargs="*", default=names, help="; ".join(names))
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="a folder that keeps scikit-learn's results")
    options = parser.parse_args()
    if unknown := set(options.families) - set(names):
        parser.error(f"unknown families: {sorted(unknown)}")
    seeds, all_met = range(options.first_seed, options.first_seed + options.seeds), True
    print_header("Family", *options.paths)
    for name in options.families:
        found = [compare(name, path, seeds, options.cache) for path in options.paths]
        all_met &= all(is_met for _, is_met in found)
        print_row(name, *(cell for cell, _ in found))
    print(f"\nTargets {'met' if all_met else 'MISSED'}.")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
