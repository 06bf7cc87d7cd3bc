"""Race default fits against scikit-learn's and bkmeans, and the silhouette against scikit-learn's.

Run it with no OPENBLAS variables set. Exits with 1 if a target is missed.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import cluster, metrics

from benchmarks.contenders import warm_up
from benchmarks.report import print_header, print_row
from benchmarks.workloads import WORKLOADS
from gpukmeans import KMeans, silhouette_score

FIT_TARGET, BKMEANS_TARGET, SILHOUETTE_TARGET, RIGHT_SHARE = 10, 3, 3, 0.95
SILHOUETTE_ROWS = 12_000


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    time.sleep(0.2)  # the last library's idle threads may still be spinning
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def inertia_of(X: np.ndarray, centers: np.ndarray) -> float:
    """scikit-learn's own figure is rounded in float32."""
    model = KMeans(device="cpu")
    model.cluster_centers_ = centers
    return -model.score(X)


def race_fits(workloads: list[str]) -> bool:
    print_header("Workload", "Seeds", "Ours, s", "scikit-learn, s", "Ratio", "Inertia over theirs")
    all_met = True
    for name in workloads:
        X, init = WORKLOADS[name].load()
        seeds = range(5 if len(init) < 100 else 1)
        KMeans(len(init), device="cpu").fit(X)  # compiles
        found = []
        for make in partial(KMeans, device="cpu"), cluster.KMeans:
            runs = [timed(partial(make(len(init), random_state=seed).fit, X)) for seed in seeds]
            found.append(np.mean([(t, inertia_of(X, fit.cluster_centers_)) for t, fit in runs], 0))
        (ours, our_inertia), (theirs, their_inertia) = found
        all_met &= theirs / ours >= FIT_TARGET and our_inertia <= their_inertia
        print_row(
            name, len(seeds), f"{ours:.2f}", f"{theirs:.1f}", f"**{theirs / ours:.1f}**",
            f"{our_inertia / their_inertia:.4f}",
        )  # fmt: skip
    return all_met


def race_silhouettes(workloads: list[str]) -> bool:
    print_header("Workload", "Columns", "Ours, s", "scikit-learn, s", "Ratio")
    all_met = True
    for name in workloads:
        X = np.random.default_rng(0).permutation(WORKLOADS[name].load()[0])[:SILHOUETTE_ROWS]
        labels = KMeans(10, random_state=0, device="cpu").fit_predict(X)
        ours, theirs = (
            min(timed(partial(score, X, labels))[0] for _ in range(2))
            for score in (partial(silhouette_score, device="cpu"), metrics.silhouette_score)
        )
        all_met &= theirs / ours >= SILHOUETTE_TARGET
        print_row(name, X.shape[1], f"{ours:.2f}", f"{theirs:.2f}", f"**{theirs / ours:.1f}**")
    return all_met


def race_known_sets(folder: Path) -> bool:
    """A fit is right if its centers and the true ones are each other's nearest, with none left."""
    from bkmeans import BKMeans

    print_header("Set", "Ours right", "Ours, ms", "bkmeans right", "bkmeans, ms", "Ratio")
    all_met = True
    for path in sorted(folder.glob("*.data.gz")):
        X, true = np.loadtxt(path), np.loadtxt(str(path).replace(".data.gz", "-gt.txt"))
        seeds, cells, seconds, shares = range(20), [], [], []
        for make in partial(KMeans, device="cpu"), BKMeans:
            warm_up(partial(make(n_clusters=len(true)).fit, X))
            models = [make(n_clusters=len(true), random_state=seed) for seed in seeds]
            seconds.append(timed(lambda: [model.fit(X) for model in models])[0] / len(seeds))  # noqa: B023
            matrices = [cdist(model.cluster_centers_, true) for model in models]
            n_right = sum(len({*m.argmin(0)}) == len({*m.argmin(1)}) == len(true) for m in matrices)
            shares.append(n_right / len(seeds))
            cells += [f"{n_right}/{len(seeds)}", f"{1e3 * seconds[-1]:.1f}"]
        all_met &= shares[0] >= RIGHT_SHARE and seconds[1] / seconds[0] >= BKMEANS_TARGET
        print_row(path.name.split(".")[0], *cells, f"**{seconds[1] / seconds[0]:.1f}**")
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--sets", type=Path, help="a folder of NAME.data.gz and NAME-gt.txt")
    options = parser.parse_args()
    met = [race_fits(options.workloads), race_silhouettes(options.workloads)]
    met += [race_known_sets(options.sets)] if options.sets else []
    print(f"\nTargets {'met' if all(met) else 'MISSED'}.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
