"""Run the GPU checks one after the other, carry on past a failure, and write one report."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

TOTAL_SECONDS = 470
TAIL_LINES = 80


class Step(NamedTuple):
    name: str
    seconds: int  # at most
    command: list[str]


def steps(rehearse: bool) -> list[Step]:
    python = [sys.executable, "-m"]
    pytest = [*python, "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    if rehearse:
        stand_in = [*python, "tests.standin"]
        return [
            Step("Check", 120, [*stand_in, "gpukmeans", "check", "--require-gpu"]),
            Step("Suite", 120, [*pytest, "tests/test_cases.py", "-k", "triton and fill"]),
            Step("Sanitizer", 120, [*stand_in, "tests.every_kernel"]),
            Step("Benchmark", 120, [*stand_in, "benchmarks.gpu", "--rehearse"]),
        ]
    sanitize = ["compute-sanitizer", "--error-exitcode=1", "--tool"]
    workers = str(min(os.cpu_count() or 1, 8))
    return [
        Step("Check", 60, [*python, "gpukmeans", "check", "--require-gpu"]),
        Step("Suite", 150, [*pytest, "--gpu", "-n", workers]),
        Step("Sanitizer: memory", 45, [*sanitize, "memcheck", *python, "tests.every_kernel"]),
        Step("Sanitizer: races", 45, [*sanitize, "racecheck", *python, "tests.every_kernel"]),
        Step("Benchmark", TOTAL_SECONDS, [*python, "benchmarks.gpu"]),
    ]


def run(command: list[str], seconds: float) -> tuple[bool, str]:
    """Return whether the command passed, and the end of what it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        except OSError as error:
            return False, str(error)
        try:
            passed, ending = process.wait(seconds) == 0, ""
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            passed, ending = False, f"Stopped after {seconds:.0f} s."
        log.seek(0)
        return passed, "".join(log.readlines()[-TAIL_LINES:]) + ending


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("build/gpu-report.md"))
    parser.add_argument("--wheels", type=Path, help="a folder of wheels that this machine lacks")
    parser.add_argument("--rehearse", action="store_true", help="use the stand-in, with no GPU")
    options = parser.parse_args()
    options.report.parent.mkdir(parents=True, exist_ok=True)
    deadline, plan = time.monotonic() + TOTAL_SECONDS, steps(options.rehearse)

    os.environ["PYTHONUNBUFFERED"] = "1"
    if options.wheels:
        packages = Path("build/gpu-packages").resolve()
        install = ["pip", "install", "-q", "-U", "--no-index", "--no-deps", "--target", packages]
        command = [sys.executable, "-m", *install, *options.wheels.glob("*.whl")]
        plan.insert(0, Step("Wheels", 60, list(map(str, command))))
        os.environ["PYTHONPATH"] = str(packages)

    title = "Rehearsal on the stand-in: no GPU was used" if options.rehearse else "GPU report"
    sections, failed = [f"# {title}"], []
    for step in plan:
        start = time.monotonic()
        passed, output = run(step.command, max(min(step.seconds, deadline - start), 1))
        failed += [] if passed else [step.name]
        verdict = "passed" if passed else "FAILED"
        sections.append(f"## {step.name}: {verdict}, {time.monotonic() - start:.0f} s")
        sections.append(f"```\n{output.strip()}\n```")
        print(*sections[-2:], sep="\n", flush=True)
        options.report.write_text("\n\n".join(sections) + "\n")
    print(f"Failed: {', '.join(failed) or 'nothing'}. The report is in {options.report}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
