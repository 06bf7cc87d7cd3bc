"""Time `gpukmeans fit` on a mixed CSV against a script of pandas, one-hot and scikit-learn.

Each is a fresh process that reads the file and writes it again with a column of labels. Exits with
1 unless the command is 3 times as fast as both scripts, and `--help` answers in under 0.3 seconds.
"""

import argparse
import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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
table = pd.read_csv(source)
X = pd.get_dummies(table, dtype=float)
numbers = table.select_dtypes("number").columns
X[numbers] = scale(X[numbers])
table["cluster"] = KMeans(int(k), n_init=int(n_init), random_state=0).fit_predict(X)
table.to_csv(target, index=False)
"""


def best_seconds(arguments: list[object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def race(folder: Path, n_rows: int, repeats: int) -> float:
    """Return how many times as long the faster script takes."""
    source, target = folder / "table.csv", folder / "labels.csv"
    table, groups = generate(n_rows)
    table.round(3).to_csv(source, index=False)
    ours = ["-m", "gpukmeans", "fit", source, "-k", N_CLUSTERS, "--device", "cpu"]
    script = ["-c", SCRIPT, source, target, N_CLUSTERS]
    contenders = {
        "gpukmeans fit": [*ours, "--labels", target],
        "Script, 1 start": [*script, 1],
        "Script, 10 starts": [*script, 10],
    }
    best_seconds(ours, repeats=1)  # compiles the kernels, once on a machine
    print(f"{n_rows:,} rows, {table.shape[1]} columns, {source.stat().st_size / 1e6:.0f} MB")
    print_header("From file to labels", "Seconds", "Accuracy")
    seconds = []
    for name, arguments in contenders.items():
        seconds.append(best_seconds(arguments, repeats))
        labels = pd.read_csv(target, usecols=["cluster"])["cluster"]
        print_row(name, f"{seconds[-1]:.2f}", f"{accuracy(groups, labels):.3f}")
    return min(seconds[1:]) / seconds[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    compileall.compile_dir(Path(gpukmeans.__file__).parent, quiet=1)  # as pip has for the others
    help_seconds = best_seconds(["-m", "gpukmeans", "--help"], repeats=5)
    with tempfile.TemporaryDirectory() as folder:
        ratio = race(Path(folder), options.rows, options.repeats)
    is_met = ratio >= TARGET_RATIO and help_seconds < TARGET_HELP_SECONDS
    print(f"\n{ratio:.1f} times as fast as the faster script; --help in {help_seconds:.3f} s.")
    print(f"Targets {'met' if is_met else 'MISSED'}.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
