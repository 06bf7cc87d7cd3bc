"""The commands and their options. Nothing heavy is imported here, so that help comes at once."""

import argparse
import math
import re
from pathlib import Path
from typing import NoReturn

MAX_KS = 100
MAX_WEIGHT = 1e6  # of a column, as in `MixedKMeans`
EXAMPLE = "example: gpukmeans fit customers.csv -k 2..8 --labels clustered.csv"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Leave out the usage, whose ten lines would hide the cause."""
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


def build_parser() -> Parser:
    parser = Parser(prog="gpukmeans", description="Fast, exact k-means.", epilog=EXAMPLE)
    commands = parser.add_subparsers(dest="command", required=True)
    _add_fit(commands.add_parser("fit", help="cluster the rows of a file", epilog=EXAMPLE))
    predict = commands.add_parser("predict", help="assign rows to a saved model's clusters")
    predict.add_argument("model", type=Path, metavar="MODEL", help="saved by `fit --model`")
    _add_shared(predict)
    commands.add_parser("demo", help="cluster the Wine data and a photograph")
    check = commands.add_parser("check", help="list the devices, and compare their results")
    check.add_argument("--require-gpu", action="store_true", help="fail if there is no GPU")
    return parser


def check_options(options: argparse.Namespace) -> None:
    """Refuse options of `fit` that conflict whatever the file holds."""
    if options.p != 2 and options.metric != "minkowski":
        raise ValueError("-p needs --metric minkowski.")
    if not 1 <= options.p < math.inf:
        raise ValueError(f"-p must be a finite number from 1 up; got {options.p}.")
    is_matrix = options.files[0].suffix.lower() == ".npy"
    if is_matrix or options.metric == "cosine":
        what = "A .npy matrix is" if is_matrix else "--metric cosine takes"
        if options.categorical:
            raise ValueError(f"{what} only numbers, so --categorical cannot apply.")
        if options.weight:
            raise ValueError(f"{what} numbers as they are, so --weight cannot apply.")
    picks_columns = options.columns or options.ignore or options.profile
    picks_columns = picks_columns or (options.truth, options.sample_weight) != (None, None)
    if options.max_memory and (picks_columns or not is_matrix):
        raise ValueError(
            "--max-memory streams whole .npy matrices. Tables are held in memory, and so are the "
            "columns that remain when an option leaves some out."
        )
    if options.max_memory and len(options.k) > 1:
        raise ValueError("A range of k needs all rows in memory. Give --max-memory a single k.")


def check_distances(options: argparse.Namespace) -> None:
    if options.distances and (not options.labels or options.labels.suffix.lower() == ".npy"):
        raise ValueError("--distances adds a column to --labels, which must be a table, not .npy.")


def _add_fit(parser: Parser) -> None:
    add = parser.add_argument_group("clustering").add_argument
    add("-k", required=True, type=_ks, help="the number of clusters, or a range such as 2..12")
    add("--seed", type=_count, default=0, help="of the random starts (default: 0)")
    metrics = ["euclidean", "manhattan", "minkowski", "cosine"]
    add("--metric", choices=metrics, default="euclidean", help="(default: euclidean)")
    add("-p", type=float, default=2.0, help="the power for --metric minkowski (default: 2)")
    add("--no-standardize", action="store_true", help="take a table's numbers as they are")
    add("--no-compress-skew", action="store_true", help="keep skewed numbers on a linear scale")
    add("--max-memory", metavar="SIZE", help="stream a .npy file in this much, such as 8GB")

    about = "Give names, or positions from 0, separated by commas. 2..5 means four positions."
    add = parser.add_argument_group("columns", about).add_argument
    for option, meaning in {
        "--columns": "use only these",
        "--ignore": "leave these out",
        "--categorical": "read these as categories, or 'all'",
        "--numeric": "read these as numbers, even if they look like identifiers",
        "--profile": "describe the clusters by these too, without clustering on them",
    }.items():
        add(option, action="append", default=[], metavar="LIST", help=meaning)
    add("--truth", metavar="COLUMN", help="leave it out, and compare its classes with the clusters")
    weight = "count a column W times, as in income=2"
    add("--weight", action="extend", default=[], type=_weights, metavar="COLUMN=W", help=weight)
    add("--sample-weight", metavar="COLUMN", help="count each row as often as this column says")

    add = parser.add_argument_group("saving").add_argument
    add("--model", type=Path, metavar="OUT", help="save the model, for `gpukmeans predict`")
    add("--centers", type=Path, metavar="OUT", help="write the centers, in a format of --labels")
    add("--report", type=Path, metavar="OUT.html", help="write a page about the clusters")
    _add_shared(parser)


def _add_shared(parser: Parser) -> None:
    add = parser.add_argument
    files = "CSV, TSV, Excel, Parquet, Arrow, JSON, ARFF or .npy; a folder; or - for standard input"
    add("files", nargs="+", type=Path, metavar="FILE", help=files)
    labels = "write each row with its cluster: .csv, .tsv, .xlsx, .parquet or .npy"
    add("--labels", type=Path, metavar="OUT", help=labels)
    add(
        "--distances", action="store_true", help="add each row's distance to its center to --labels"
    )
    add("--json", action="store_true", help="print the results as JSON")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")

    reading = parser.add_argument_group("reading", "For files whose format is ambiguous.")
    add = reading.add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is names")
    add("--skip-rows", type=_count, default=0, metavar="N", help="skip the first N rows")
    add("--keep-footer", action="store_true", help="take totals and notes at the end as rows")
    add("--delimiter", type=_delimiter, metavar="CHARACTER", help="between cells, or 'tab'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' as in 1.5, or ',' as in 1,5")
    add("--encoding", help="such as utf-8, gbk or cp1252 (default: found from the file)")
    add("--sheet", metavar="NAME", help="of a workbook, by name or position from 0")
    add = reading.add_mutually_exclusive_group().add_argument
    add("--dayfirst", action="store_const", const=True, help="02/04/2021 is in April")
    add("--monthfirst", action="store_const", const=False, dest="dayfirst", help="or in February")


def _ks(text: str) -> range:
    match = re.fullmatch(r"(\d{1,10})(?:\.\.(\d{1,10}))?", text)
    ks = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not ks or ks[0] < 1:
        raise argparse.ArgumentTypeError(
            f"give a number from 1 up, or a rising range such as 2..12; got {text!r}"
        )
    if len(ks) > MAX_KS:
        raise argparse.ArgumentTypeError(f"{text} is {len(ks):,} fits; the limit is {MAX_KS}")
    return ks


def _weights(text: str) -> list[tuple[str, float]]:
    """Read `a=2`, `a,b=2` or `a=2,b=3`."""
    entry = r"(.+?)=\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(?:,|$)"
    pairs = [(names, float(weight)) for names, weight in re.findall(entry, text)]
    if not pairs or re.sub(entry, "", text):
        raise argparse.ArgumentTypeError(f"give COLUMN=W, such as income=2; got {text!r}")
    if not all(1 / MAX_WEIGHT <= weight <= MAX_WEIGHT for _, weight in pairs):
        raise argparse.ArgumentTypeError(
            f"a weight must be from {1 / MAX_WEIGHT:g} to {MAX_WEIGHT:g}, and --ignore leaves a "
            f"column out; got {text!r}"
        )
    return pairs


def _count(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text):
        raise argparse.ArgumentTypeError(f"give a whole number of up to 9 digits; got {text!r}")
    return int(text)


def _delimiter(text: str) -> str:
    character = "\t" if text in ("tab", r"\t") else text
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"give one character, or 'tab'; got {text!r}")
    return character
