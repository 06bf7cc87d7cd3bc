"""`gpukmeans fit` and `gpukmeans predict`, from the file to what is saved and printed."""

import importlib
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpukmeans.cli import outputs, printing, summary
from gpukmeans.cli.clustering import Fitted, check_options, choose_columns, cluster
from gpukmeans.cli.files.formats import read_file
from gpukmeans.cli.files.source import find
from gpukmeans.cli.prediction import assign, given_names, load_model
from gpukmeans.cli.rewording import in_file_terms
from gpukmeans.cli.status import status_line
from gpukmeans.cli.truth import Truth
from gpukmeans.estimators.saving import save


def run(options: Namespace) -> None:
    with status_line() as announce:
        results = (_fit if options.command == "fit" else _predict)(options, announce)
    printing.show(results, options.json)


def _fit(options: Namespace, announce: Callable[[str], None]) -> dict[str, Any]:
    check_options(options)
    wanted = {"--labels": options.labels, "--model": options.model, "--report": options.report}
    outputs.check_paths(wanted, inputs=[options.file])
    if options.report:
        importlib.import_module("gpukmeans.plot")  # without its extra, fail before the work

    announce("Reading")
    source = read_file(options)
    outputs.check_room(options.labels, source)
    truth_name = None if options.truth is None else find(options.truth, source.names, "--truth")
    choice = choose_columns(source, options, truth_name)
    with in_file_terms(source) as notes:
        truth = None if truth_name is None else Truth.read(source, truth_name)
        announce("Preparing (the first large fit on a machine also compiles the kernels)")
        found = cluster(source, choice, options)
        labels = found.model.labels_
        announce("Writing")
        outputs.write_all(
            (options.labels, outputs.labels_writer(options.labels, source, labels)),
            (options.model, partial(save, found.model, labels=False)),
            (options.report, partial(_write_report, found, f"Clusters of {options.file.name}")),
        )
    results = summary.of_file(options.file, source) | summary.of_fit(found, choice)
    if truth is not None:
        results["truth"] = truth.compare(labels, results["k"])
    return results | {"notes": [*notes, *summary.notes_on_spellings(found)]}


def _predict(options: Namespace, announce: Callable[[str], None]) -> dict[str, Any]:
    outputs.check_paths({"--labels": options.labels}, inputs=[options.file, options.model])
    model = load_model(options.model, options.device)
    announce("Reading")
    source = read_file(options, given_names(model))
    outputs.check_room(options.labels, source)
    announce("Assigning")
    with in_file_terms(source) as notes:
        labels = assign(model, source, options.decimal)
    announce("Writing")
    outputs.write_all((options.labels, outputs.labels_writer(options.labels, source, labels)))
    sizes = np.bincount(labels, minlength=model._n_features_out)
    return summary.of_file(options.file, source) | summary.of_sizes(sizes) | {"notes": notes}


def _write_report(found: Fitted, title: str, path: Path) -> None:
    from gpukmeans.plot.report import render_report

    profile = found.profiles.as_columns(found.columns, found.model.cluster_sizes_)
    page = render_report(found.model, found.X, profile, title=title, selection=found.selection)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
