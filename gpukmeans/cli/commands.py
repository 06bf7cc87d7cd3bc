"""`gpukmeans fit` and `gpukmeans predict`, from the file to what is saved and printed.

Modules that need scikit-learn are imported once the reading is under way; see `startup`.
"""

import importlib
import warnings
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpukmeans
from gpukmeans.cli import startup
from gpukmeans.cli.columns import ColumnChoice, choose_columns, parse_columns
from gpukmeans.cli.error_messages import in_file_terms
from gpukmeans.cli.files.parts import Inputs, find_inputs, join_parts, read_parts
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.options import check_distances, check_options
from gpukmeans.cli.output import paths, printing
from gpukmeans.cli.output.labels import DISTANCE, labels_writer, write_centers
from gpukmeans.cli.output.status import status_line

Outcome = tuple[dict[str, Any], list[list[str]]]  # the results, and the profile's cells as text


def run(options: Namespace) -> None:
    check_distances(options)
    warnings.filterwarnings(
        "ignore", module="openpyxl"
    )  # of styles and features that we do not use
    with status_line() as announce, startup.background_thread() as thread:
        command = _fit if options.command == "fit" else _predict
        results, profile_table = command(options, announce, thread)
    printing.show(results, profile_table, options.json)


def _fit(options: Namespace, announce: Callable[[str], object], thread: Executor) -> Outcome:
    check_options(options)
    startup.check_device(options.device)
    inputs = find_inputs(options.files)
    outputs = "labels", "centers", "model", "report"
    paths.check_paths({f"--{name}": getattr(options, name) for name in outputs}, inputs.paths)

    announce("Reading")
    reading = thread.submit(_read, inputs, options)
    parsing = thread.submit(lambda: parse_columns(*reading.result(), options))
    startup.import_estimators()
    from gpukmeans.cli import fitting
    from gpukmeans.cli.output import profile, summary, truth

    if options.report:
        importlib.import_module("gpukmeans.plot")  # without its extra, fail before the fit
    announce("Preparing (the first large fit on a machine also compiles the kernels)")
    startup.load_kernels_during(parsing, options.device)
    source, choice = reading.result()
    with in_file_terms(source) as caught:
        classes = None if choice.truth is None else truth.read_classes(source, choice.truth)
        parsed = parsing.result()
        table = parsed.table
        numbers = [each.name for each in table.X.schema if each.type == "double"] if table else []
        decimal = table.conventions["decimal"] if table else None
        writer = thread.submit(labels_writer, options.labels, source, decimal, numbers)
        fitted = fitting.fit(source, choice, parsed, options)
        profiling = thread.submit(profile.of_fit, fitted, parsed)  # beside the writing of labels
        labels = fitted.model.labels_
        added = {"cluster": labels} | ({DISTANCE: fitted.distances()} if options.distances else {})

        def write_report(path: Path) -> None:
            from gpukmeans.plot.report import render_report

            found, notes = profiling.result()
            page = render_report(
                fitted.model, fitted.X, found, title=f"Clusters of {options.files[0].name}",
                selection=fitted.selection, sample_weight=parsed.weights, notes=notes,
            )  # fmt: skip
            path.write_text(page, encoding="utf-8", errors="backslashreplace")

        announce("Writing")
        paths.write_all(
            (options.labels, partial(writer.result(), added)),
            (
                options.centers,
                lambda path: write_centers(fitted.centers_table(), options.centers.suffix, path),
            ),
            (options.model, partial(gpukmeans.save, fitted.model, labels=False)),
            (options.report, write_report),
        )
        found, profile_notes = profiling.result()
    results = summary.of_file(options.files, source, fitted.model.cluster_sizes_)
    results |= summary.of_fit(fitted, choice, table) | summary.of_profile(found)
    if classes is not None:
        results["truth"] = truth.compare(classes, labels, results["k"])
    notes = [*source.notes, *caught, *summary.notes_on_spellings(table), *profile_notes]
    notes += summary.notes_on_unassigned(source, labels)
    notes += fitted.selection.notes if fitted.selection else []
    return results | {"notes": notes}, found.table


def _read(inputs: Inputs, options: Namespace) -> tuple[Source, ColumnChoice]:
    source = join_parts(inputs, read_parts(inputs, options), options)
    paths.check_sheet_size(options.labels, source)
    return source, choose_columns(source, options)


def _predict(options: Namespace, announce: Callable[[str], object], thread: Executor) -> Outcome:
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
        if options.distances:
            added = dict(zip(("cluster", DISTANCE), model.assign(X), strict=True))
        else:
            added = {"cluster": np.asarray(model.predict(X))}
    announce("Writing")
    paths.write_all((options.labels, partial(writer.result(), added)))
    labels = added["cluster"]
    sizes = np.bincount(labels + 1, minlength=len(model.cluster_centers_) + 1)[1:]
    notes = [*source.notes, *notes, *summary.notes_on_unassigned(source, labels)]
    return summary.of_file(options.files, source, sizes) | {"notes": notes}, []
