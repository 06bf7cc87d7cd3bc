"""Race every kind of call on the CPU, on small and large inputs. Exits with 1 if one misses.

The limit is the time that this machine needs to read the rows, or to multiply them with all centers
in float32, in every pass. Bytes and bounds can take a call beyond it.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.cases import CASES, OURS, Case, least_seconds
from benchmarks.cpu import blas_settings, environment_for
from benchmarks.report import print_header, print_row
from gpukmeans.backends.selection import usable_cores


def seconds_of(library: str, cases: list[Case]) -> dict[str, float]:
    """Each library has a process of its own."""
    command = [sys.executable, "-m", "benchmarks.cases", library, *(case.name for case in cases)]
    environment = environment_for(usable_cores()) | blas_settings()[-1]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return dict(map(json.loads, done.stdout.splitlines()))


def machine_rates() -> tuple[float, float]:
    """Return the bytes read, and the float32 products added, in a second on all cores."""
    parts = np.split(np.ones(usable_cores() << 26, np.float32), usable_cores())
    with ThreadPoolExecutor(len(parts)) as pool:
        reading = least_seconds(lambda: list(pool.map(np.max, parts)))
    square = np.ones((2048, 2048), np.float32)
    return len(parts) * parts[0].nbytes / reading, 2048**3 / least_seconds(lambda: square @ square)


def limit_seconds(case: Case, rates: tuple[float, float]) -> float:
    n_rows, n_features, n_clusters = case.shape
    per_value = max(np.dtype(case.dtype).itemsize / rates[0], n_clusters / rates[1])
    return (case.n_passes or 0) * n_rows * n_features * per_value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join({c.group: 0 for c in CASES.values()}))
    groups = parser.parse_args().groups
    cases = [case for case in CASES.values() if case.group in groups or not groups]
    ours, peers = seconds_of(OURS, cases), {case.name: {} for case in cases}
    for peer in dict.fromkeys(peer for case in cases for peer in case.peers):
        for name, seconds in seconds_of(peer, [c for c in cases if peer in c.peers]).items():
            peers[name][peer] = seconds
    rates, all_met = machine_rates(), True

    print(f"The limit: {rates[0] / 1e9:.0f} GB/s, {2 * rates[1] / 1e9:.0f} GFLOP/s")
    print_header("Call", "Rows", "n x d, k", "Ours, ms", "Peer", "Ratio", "Target", "Of the limit")
    for case in cases:
        peer, theirs = min(peers[case.name].items(), key=lambda pair: pair[1])
        ratio, share = theirs / ours[case.name], limit_seconds(case, rates) / ours[case.name]
        all_met &= ratio >= case.target
        print_row(
            case.group, case.kind, "{:,} x {}, {}".format(*case.shape),
            f"{1000 * ours[case.name]:.4g}", peer, f"**{ratio:.1f}**",
            f"{case.target}{' MISSED' * (ratio < case.target)}", f"{share:.0%}" if share else "",
        )  # fmt: skip
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
