"""Time the other metrics: cosine fits against Euclidean ones and FAISS, and Manhattan assignment.

Exits with 1 if a target is missed.
"""

import sys

from benchmarks.cpu import best_run, parse_options
from benchmarks.report import print_header, print_row

MAX_COSINE_SLOWDOWN, COSINE_TARGET, MANHATTAN_TARGET = 1.2, 2, 5


def main() -> int:
    options = parse_options(__doc__)

    def seconds(job: str, workload: str) -> float:
        run = best_run(job, workload, options.threads, options.repeats, job.startswith("FAISS"))
        return run["seconds"] if run else float("nan")

    print_header(
        "Workload", "Cosine fit, s", "Over Euclidean", "FAISS over it", "Manhattan fit, s",
        "Manhattan labels: scikit-learn over ours",
    )  # fmt: skip
    all_met = True
    for workload in options.workloads:
        cosine = seconds("cosine", workload)
        slowdown = cosine / seconds("gpukmeans", workload)
        lead = seconds("FAISS spherical", workload) / cosine
        ours, theirs = (
            seconds(f"{who} labels", workload) for who in ("Manhattan", "scikit-learn's")
        )
        all_met &= slowdown <= MAX_COSINE_SLOWDOWN and lead >= COSINE_TARGET
        all_met &= theirs / ours >= MANHATTAN_TARGET
        print_row(
            workload, f"{cosine:.2f}", f"{slowdown:.2f}", f"**{lead:.1f}**",
            f"{seconds('Manhattan', workload):.2f}", f"**{theirs / ours:.1f}**",
        )  # fmt: skip
    print(f"\nTargets {'met' if all_met else 'MISSED'}.")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
