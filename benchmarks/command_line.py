"""Time `gpukmeans fit` on a mixed CSV against a script of pandas, one-hot and scikit-learn.

Each is a fresh process that reads the file and writes it again with a column of labels. The table
is timed as it is, and with a column of dates and one of prices added. Exits with 1 unless the
command is 3 times as fast as both scripts, and `--help` answers in under 0.3 seconds.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import gpukmeans
from benchmarks.mixed import N_CLUSTERS, accuracy, generate
from benchmarks.report import print_header, print_row

TARGET_RATIO = 3
TARGET_HELP_SECONDS = 0.3
SCRIPT = """
import sys
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

source, target, k, n_init = sys.argv[1:]
table = X = pd.read_csv(source)
if "price" in table:
    X = table.assign(
        day=pd.to_datetime(table["day"], format="%d/%m/%Y").astype("int64"),
        price=table["price"].str.replace("[$,]", "", regex=True).astype(float),
    )
numbers = X.select_dtypes("number").columns
X = pd.get_dummies(X, dtype=float)
X[numbers] = scale(X[numbers])
table["cluster"] = KMeans(int(k), n_init=int(n_init), random_state=0).fit_predict(X)
table.to_csv(target, index=False)
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def best_usage(arguments: list[object], repeats: int) -> Usage:
    usages = []
    for _ in range(repeats):
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, used = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        usages.append(Usage(time.perf_counter() - start, used.ru_utime + used.ru_stime, peak))
    return min(usages)


def write_table(path: Path, n_rows: int, is_formatted: bool) -> np.ndarray:
    """Return the rows' groups. Nearly all prices differ, which is the slowest case."""
    table, groups = generate(n_rows)
    if is_formatted:
        rng = np.random.default_rng(1)
        days = pd.date_range("2015-01-01", periods=3000).strftime("%d/%m/%Y")
        table["day"] = days[400 * groups + rng.integers(1000, size=n_rows)]
        prices = rng.lognormal(9 + groups / 4, 0.5)
        table["price"] = list(map("${:,.2f}".format, prices.tolist()))
    table.round(3).to_csv(path, index=False)
    return groups


def race(folder: Path, n_rows: int, repeats: int, is_formatted: bool) -> float:
    """Return how many times as long the faster script takes."""
    source, target = folder / "table.csv", folder / "labels.csv"
    # A child's peak memory starts at its parent's, so this process must stay small.
    with ProcessPoolExecutor(1) as pool:
        groups = pool.submit(write_table, source, n_rows, is_formatted).result()
    ours = ["-m", "gpukmeans", "fit", source, "-k", N_CLUSTERS, "--device", "cpu"]
    script = ["-c", SCRIPT, source, target, N_CLUSTERS]
    contenders = {
        "gpukmeans fit": [*ours, "--labels", target],
        "Script, 1 start": [*script, 1],
        "Script, 10 starts": [*script, 10],
    }
    best_usage(ours, repeats=1)  # compiles the kernels, once on a machine
    added = ", with dates and prices" * is_formatted
    print(f"\n{n_rows:,} rows{added}, {source.stat().st_size / 1e6:.0f} MB")
    print_header("From file to labels", "Seconds", "CPU seconds", "Peak MB", "Accuracy")
    seconds = []
    for name, arguments in contenders.items():
        usage = best_usage(arguments, repeats)
        seconds.append(usage.seconds)
        labels = pd.read_csv(target, usecols=["cluster"])["cluster"]
        figures = f"{usage.seconds:.2f}", f"{usage.cpu_seconds:.2f}", f"{usage.megabytes:.0f}"
        print_row(name, *figures, f"{accuracy(groups, labels):.3f}")
    return min(seconds[1:]) / seconds[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    compileall.compile_dir(Path(gpukmeans.__file__).parent, quiet=1)  # as pip has for the others
    help_seconds = best_usage(["-m", "gpukmeans", "--help"], repeats=5).seconds
    with tempfile.TemporaryDirectory() as folder:
        ratios = [race(Path(folder), options.rows, options.repeats, each) for each in (False, True)]
    is_met = min(ratios) >= TARGET_RATIO and help_seconds < TARGET_HELP_SECONDS
    print("\n{:.1f} and {:.1f} times as fast as the faster script.".format(*ratios))
    print(f"--help in {help_seconds:.3f} s. Targets {'met' if is_met else 'MISSED'}.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
