"""`gpukmeans fit` and `gpukmeans predict`, from the file to what is saved and printed."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np

from gpukmeans.cli import outputs, printing, summary
from gpukmeans.cli.clustering import check_options, choose_columns, cluster
from gpukmeans.cli.files.formats import read_file
from gpukmeans.cli.files.source import find
from gpukmeans.cli.prediction import assign, given_names, load_model
from gpukmeans.cli.rewording import in_file_terms
from gpukmeans.cli.truth import Truth
from gpukmeans.estimators.saving import save


def fit(options: Namespace) -> None:
    check_options(options)
    wanted = {"--labels": options.labels, "--model": options.model, "--report": options.report}
    outputs.check_paths(wanted, inputs=[options.file])
    if options.report:
        from gpukmeans.plot.report import render_report

    source = read_file(options)
    outputs.check_room(options.labels, source)
    truth_name = None if options.truth is None else find(options.truth, source.names, "--truth")
    choice = choose_columns(source, options, truth_name)
    with in_file_terms(source) as notes:
        truth = None if truth_name is None else Truth.read(source, truth_name)
        found = cluster(source, choice, options)
        labels = found.model.labels_

        def write_report(path: Path) -> None:
            title = f"Clusters of {options.file.name}"
            page = render_report(
                found.model, found.X, found.profile, title=title, selection=found.selection
            )
            path.write_text(page, encoding="utf-8")

        outputs.write_all(
            (options.labels, outputs.labels_writer(options.labels, source, labels)),
            (options.model, partial(save, found.model, labels=False)),
            (options.report, write_report),
        )
    results = summary.of_file(options.file, source) | summary.of_fit(found, choice)
    notes += summary.notes_on_spellings(found)
    if truth is not None:
        results["truth"] = truth.compare(labels, len(found.model.cluster_sizes_))
    printing.show(results | {"notes": notes}, options.json)


def predict(options: Namespace) -> None:
    outputs.check_paths({"--labels": options.labels}, inputs=[options.file, options.model])
    model = load_model(options.model, options.device)
    source = read_file(options, given_names(model))
    outputs.check_room(options.labels, source)
    with in_file_terms(source) as notes:
        labels = assign(model, source, options.decimal)
    outputs.write_all((options.labels, outputs.labels_writer(options.labels, source, labels)))
    sizes = np.bincount(labels, minlength=len(model.cluster_sizes_))
    results = summary.of_file(options.file, source) | summary.of_sizes(sizes)
    printing.show(results | {"notes": notes}, options.json)
