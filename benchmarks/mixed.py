"""Time MixedKMeans against kmodes' KPrototypes and on a million rows.

Exits with 1 if it is not 100 times as fast as KPrototypes, or if the large table takes over 10
seconds. Both use all cores and their default of 10 starts.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from benchmarks.report import print_header, print_row
from gpukmeans import KMeans, MixedKMeans

TARGET_RATIO = 100
TARGET_SECONDS = 10
N_CLUSTERS = 5
N_NUMERIC = 6
CARDINALITIES = [2, 2, 3, 4, 5, 7, 10, 16]


def generate(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Overlapping groups, in numbers of different units and in text."""
    rng = np.random.default_rng(0)
    groups = rng.integers(N_CLUSTERS, size=n_rows)
    columns = {}
    for index in range(N_NUMERIC):
        means = rng.normal(size=N_CLUSTERS)
        columns[f"number{index}"] = (means[groups] + rng.normal(size=n_rows)) * 10**index
    for index, count in enumerate(CARDINALITIES):
        favorites = rng.integers(count, size=N_CLUSTERS)[groups]
        codes = np.where(rng.random(n_rows) < 0.5, favorites, rng.integers(count, size=n_rows))
        columns[f"text{index}"] = np.array([f"value {code}" for code in range(count)])[codes]
    return pd.DataFrame(columns), groups


def accuracy(classes: Any, labels: np.ndarray) -> float:
    """The share of rows that are right under the best pairing of clusters with classes."""
    counts = contingency_matrix(classes, labels)
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels)


def standardized(numbers: pd.DataFrame) -> pd.DataFrame:
    return ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0.0)


def one_hot(table: pd.DataFrame, nominal: list[str]) -> np.ndarray:
    """The usual preparation: standardized numbers, the mean for missing ones, and indicators."""
    parts = [pd.get_dummies(table[name], dummy_na=True) for name in nominal]
    return np.hstack([standardized(table.drop(columns=nominal)), *parts]).astype(np.float64)


def timed(fit: Callable[[Any], np.ndarray], table: Any, repeats: int) -> tuple[float, np.ndarray]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        labels = fit(table)
        seconds.append(time.perf_counter() - start)
    return min(seconds), labels


def race(n_rows: int, n_large: int) -> bool:
    from kmodes.kprototypes import KPrototypes

    def prototypes(table: pd.DataFrame) -> np.ndarray:
        nominal = list(range(N_NUMERIC, table.shape[1]))
        model = KPrototypes(N_CLUSTERS, random_state=0, n_jobs=-1)
        return model.fit(table, categorical=nominal).labels_

    def one_hot_kmeans(table: pd.DataFrame) -> np.ndarray:
        model = KMeans(N_CLUSTERS, n_init=10, random_state=0, device="cpu")
        return model.fit_predict(one_hot(table, list(table.columns[N_NUMERIC:])))

    def report(name: str, fit: Any, table: Any, groups: np.ndarray, repeats: int) -> float:
        seconds, labels = timed(fit, table, repeats)
        print_row(name, f"{len(groups):,}", f"{seconds:.3f}", f"{accuracy(groups, labels):.3f}")
        return seconds

    ours = MixedKMeans(N_CLUSTERS, random_state=0, device="cpu").fit_predict
    table, groups = generate(n_rows)
    timed(ours, table, repeats=2)  # loads the kernels
    print(f"{table.shape[1]} columns, k={N_CLUSTERS}")
    print_header("Fit", "Rows", "Seconds", "Accuracy")
    our_seconds = report("MixedKMeans", ours, table, groups, repeats=5)
    report("One-hot k-means", one_hot_kmeans, table, groups, repeats=2)
    numbers = table.columns[:N_NUMERIC]
    table[numbers] = standardized(table[numbers])  # KPrototypes does not do it
    ratio = report("KPrototypes", prototypes, table, groups, repeats=1) / our_seconds

    table, groups = generate(n_large)
    polars_table = pl.DataFrame({name: column.tolist() for name, column in table.items()})
    holes = np.random.default_rng(0).random((n_large, N_NUMERIC)) < 0.05
    incomplete = table.assign(**table[numbers].mask(holes))
    slowest = max(
        report("MixedKMeans, 5% of numbers missing", ours, incomplete, groups, repeats=2),
        report("MixedKMeans, pandas", ours, table, groups, repeats=2),
        report("MixedKMeans, Polars", ours, polars_table, groups, repeats=2),
    )
    is_met = ratio >= TARGET_RATIO and slowest <= TARGET_SECONDS
    print(f"\n{ratio:.0f} times as fast as KPrototypes. Targets {'met' if is_met else 'MISSED'}.")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16_000, help="of the race")
    parser.add_argument("--large-rows", type=int, default=1_000_000)
    options = parser.parse_args()
    return 0 if race(options.rows, options.large_rows) else 1


if __name__ == "__main__":
    sys.exit(main())
