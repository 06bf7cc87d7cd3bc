"""`gpukmeans fit` and `gpukmeans predict`, from the file to what is saved and printed.

Modules that need scikit-learn are imported once the reading is under way; see `startup`.
"""

import importlib
import warnings
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

import gpukmeans
from gpukmeans.cli import startup
from gpukmeans.cli.columns import ColumnChoice, choose_columns, parse_table
from gpukmeans.cli.error_messages import in_file_terms
from gpukmeans.cli.files.parts import Inputs, find_inputs, join_parts, read_parts
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.options import check_options
from gpukmeans.cli.output import paths, printing
from gpukmeans.cli.output.labels import labels_writer
from gpukmeans.cli.output.status import status_line


def run(options: Namespace) -> None:
    warnings.filterwarnings(
        "ignore", module="openpyxl"
    )  # of styles and features that we do not use
    with status_line() as announce, startup.background_thread() as thread:
        results = (_fit if options.command == "fit" else _predict)(options, announce, thread)
    printing.show(results, options.json)


def _fit(options: Namespace, announce: Callable[[str], object], thread: Executor) -> dict[str, Any]:
    check_options(options)
    startup.check_device(options.device)
    wanted = {"--labels": options.labels, "--model": options.model, "--report": options.report}
    inputs = find_inputs(options.files)
    paths.check_paths(wanted, inputs.paths)

    announce("Reading")
    reading = thread.submit(_read, inputs, options)
    parsing = thread.submit(lambda: parse_table(*reading.result(), options))
    startup.import_estimators()
    from gpukmeans.cli import fitting
    from gpukmeans.cli.output import summary, truth

    if options.report:
        importlib.import_module("gpukmeans.plot")  # without its extra, fail before the fit
    announce("Preparing (the first large fit on a machine also compiles the kernels)")
    startup.load_kernels_during(parsing, options.device)
    source, choice = reading.result()
    with in_file_terms(source) as notes:
        classes = None if choice.truth is None else truth.read_classes(source, choice.truth)
        table = parsing.result()
        numbers = [each.name for each in table.X.schema if each.type == "double"] if table else []
        decimal = table.conventions["decimal"] if table else None
        writer = thread.submit(labels_writer, options.labels, source, decimal, numbers)
        fitted = fitting.fit(source, choice, table, options)
        labels = fitted.model.labels_
        announce("Writing")
        paths.write_all(
            (options.labels, partial(writer.result(), labels)),
            (options.model, partial(gpukmeans.save, fitted.model, labels=False)),
            (options.report, partial(fitted.write_report, f"Clusters of {options.files[0].name}")),
        )
    results = summary.of_file(options.files, source, fitted.model.cluster_sizes_)
    results |= summary.of_fit(fitted, choice, table)
    if classes is not None:
        results["truth"] = truth.compare(classes, labels, results["k"])
    return results | {"notes": [*source.notes, *notes, *summary.notes_on_spellings(table)]}


def _read(inputs: Inputs, options: Namespace) -> tuple[Source, ColumnChoice]:
    source = join_parts(inputs, read_parts(inputs, options), options)
    paths.check_sheet_size(options.labels, source)
    return source, choose_columns(source, options)


def _predict(
    options: Namespace, announce: Callable[[str], object], thread: Executor
) -> dict[str, Any]:
    inputs = find_inputs(options.files)
    paths.check_paths({"--labels": options.labels}, [*inputs.paths, options.model])
    announce("Reading")
    reading = thread.submit(read_parts, inputs, options)
    startup.import_estimators()
    from gpukmeans.cli import prediction
    from gpukmeans.cli.output import summary

    model = prediction.load_model(options.model, options.device)
    source = join_parts(inputs, reading.result(), options, prediction.given_names(model))
    paths.check_sheet_size(options.labels, source)
    announce("Assigning")
    with in_file_terms(source) as notes:
        X, decimal = prediction.prepare(model, source, options)
        writer = thread.submit(labels_writer, options.labels, source, decimal)
        labels = np.asarray(model.predict(X))
    announce("Writing")
    paths.write_all((options.labels, partial(writer.result(), labels)))
    sizes = np.bincount(labels, minlength=len(model.cluster_centers_))
    return summary.of_file(options.files, source, sizes) | {"notes": [*source.notes, *notes]}
