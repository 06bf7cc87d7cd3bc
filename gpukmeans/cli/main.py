"""The `gpukmeans` command."""

import argparse
from collections.abc import Sequence

from gpukmeans.cli.check import check
from gpukmeans.cli.demo import demo


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpukmeans", description="Fast, exact k-means.")
    commands = parser.add_subparsers(dest="command", required=True)
    checking = commands.add_parser("check", help="list the devices, and compare their results")
    checking.add_argument("--require-gpu", action="store_true", help="fail if there is no GPU")
    commands.add_parser("demo", help="cluster the Wine data and a photograph")
    options = parser.parse_args(arguments)
    return check(options.require_gpu) if options.command == "check" else demo()
