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

TAIL_LINES = 80


class Step(NamedTuple):
    name: str
    seconds: int  # at most
    command: list[str]


def steps(rehearse: bool) -> list[Step]:
    python = [sys.executable, "-m"]
    pytest = [*python, "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    check, every_kernel = (
        ["gpukmeans", "check", "--require-gpu"],
        "tests.backends.cuda.every_kernel",
    )
    if rehearse:
        emulate = [*python, "tests.support.emulator"]
        return [
            Step("check", 180, [*emulate, *check]),
            Step("suite", 180, [*pytest, "--emulate", "90", "-k", "test_wine"]),
            Step("benchmark", 180, [*emulate, "benchmarks.gpu", "--rehearse"]),
            Step("memcheck", 180, [*emulate, every_kernel]),
        ]
    sanitize = ["compute-sanitizer", "--error-exitcode=1", "--tool"]
    workers = str(min(os.cpu_count() or 1, 12))
    # The limits allow for compiling every kernel afresh.
    return [
        Step("check", 120, [*python, *check]),
        Step("suite", 420, [*pytest, "--gpu", "-n", workers]),
        Step("benchmark", 480, [*python, "benchmarks.gpu"]),
        Step("memcheck", 240, [*sanitize, "memcheck", *python, every_kernel]),
        Step("racecheck", 240, [*sanitize, "racecheck", *python, every_kernel]),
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
    parser.add_argument("--rehearse", action="store_true", help="use the emulator, with no GPU")
    names = [step.name for step in steps(rehearse=False)]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the steps to run")
    options = parser.parse_args()
    options.report.parent.mkdir(parents=True, exist_ok=True)
    plan = [step for step in steps(options.rehearse) if step.name in options.only]

    os.environ["PYTHONUNBUFFERED"] = "1"
    if options.wheels:
        packages = Path("build/gpu-packages").resolve()
        install = ["pip", "install", "-q", "-U", "--no-index", "--no-deps", "--target", packages]
        command = [sys.executable, "-m", *install, *options.wheels.glob("*.whl")]
        plan.insert(0, Step("wheels", 60, list(map(str, command))))
        os.environ["PYTHONPATH"] = str(packages)

    title = "Rehearsal on the emulator: no GPU was used" if options.rehearse else "GPU report"
    sections, failed = [f"# {title}"], []
    for step in plan:
        start = time.monotonic()
        passed, output = run(step.command, step.seconds)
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
