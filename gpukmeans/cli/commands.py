"""`gpukmeans fit` and `gpukmeans predict`, from the file to what is saved and printed.

Modules that need scikit-learn are imported once the reading is under way; see `background`.
"""

import importlib
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from gpukmeans.cli import background, outputs, printing
from gpukmeans.cli.files.formats import read_cells, table_in
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.preparing import Choice, check_options, choose_columns, prepare
from gpukmeans.cli.rewording import in_file_terms
from gpukmeans.cli.status import status_line


def run(options: Namespace) -> None:
    with status_line() as announce, background.one_thread() as thread:
        results = (_fit if options.command == "fit" else _predict)(options, announce, thread)
    printing.show(results, options.json)


def _fit(options: Namespace, announce: Callable[[str], None], thread: Executor) -> dict[str, Any]:
    check_options(options)
    wanted = {"--labels": options.labels, "--model": options.model, "--report": options.report}
    outputs.check_paths(wanted, inputs=[options.file])

    announce("Reading")
    reading = thread.submit(_read, options)
    preparing = thread.submit(lambda: prepare(*reading.result(), options))
    background.import_estimators()
    from gpukmeans.cli import clustering, summary
    from gpukmeans.cli.truth import Truth
    from gpukmeans.functions.saving import save

    if options.report:
        importlib.import_module("gpukmeans.plot")  # without its extra, fail before the fit
    announce("Preparing (the first large fit on a machine also compiles the kernels)")
    background.load_kernels_during(preparing, options.device)
    source, choice = reading.result()
    with in_file_terms(source) as notes:
        truth = None if choice.truth is None else Truth.read(source, choice.truth)
        rows = preparing.result()
        numbers = rows.numbers if rows else ()
        writer = thread.submit(outputs.labels_writer, options.labels, source, numbers)
        found = clustering.cluster(source, choice, rows, options)
        labels = found.model.labels_
        announce("Writing")
        outputs.write_all(
            (options.labels, partial(writer.result(), labels)),
            (options.model, partial(save, found.model, labels=False)),
            (options.report, partial(found.write_report, f"Clusters of {options.file.name}")),
        )
    results = summary.of_file(options.file, source) | summary.of_fit(found, choice)
    if truth is not None:
        results["truth"] = truth.compare(labels, results["k"])
    return results | {"notes": [*notes, *summary.notes_on_spellings(found)]}


def _read(options: Namespace) -> tuple[Source, Choice]:
    source = table_in(read_cells(options), options)
    outputs.check_room(options.labels, source)
    return source, choose_columns(source, options)


def _predict(
    options: Namespace, announce: Callable[[str], None], thread: Executor
) -> dict[str, Any]:
    outputs.check_paths({"--labels": options.labels}, inputs=[options.file, options.model])
    announce("Reading")
    reading = thread.submit(read_cells, options)
    background.import_estimators()
    from gpukmeans.cli import prediction, summary

    model = prediction.load_model(options.model, options.device)
    source = table_in(reading.result(), options, prediction.given_names(model))
    outputs.check_room(options.labels, source)
    writer = thread.submit(outputs.labels_writer, options.labels, source)
    announce("Assigning")
    with in_file_terms(source) as notes:
        labels = prediction.assign(model, source, options.decimal)
    announce("Writing")
    outputs.write_all((options.labels, partial(writer.result(), labels)))
    sizes = np.bincount(labels, minlength=model._n_features_out)
    return summary.of_file(options.file, source) | summary.of_sizes(sizes) | {"notes": notes}
