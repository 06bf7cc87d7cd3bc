"""What a checkpoint holds, and that those of earlier releases still resume."""

import itertools
import json
import math
import os
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpukmeans import KMeans
from gpukmeans.algorithms import checkpoint_state, effort, search
from gpukmeans.algorithms.callbacks import Callback
from gpukmeans.execution.assignment import Assignment
from gpukmeans.persistence import checkpoints
from gpukmeans.persistence.archive import Archive, ArchiveFile
from gpukmeans.persistence.checkpoint_schema import read_progress
from gpukmeans.persistence.records import FORMATS, write_progress
from tests.persistence.test_saving import rewritten, short_name
from tests.saved import FOLDER
from tests.saved.checkpoints import CASES, Case, cut_off, rows
from tests.support.checks import assert_same_fit
from tests.support.fixtures import interrupted

KEPT = sorted(FOLDER.glob("checkpoint-*/*.zip"))
X = rows(120)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit"


@pytest.fixture
def sampled(monkeypatch):
    """Seed small problems by a fit on a sample."""
    monkeypatch.setattr(effort, "sample_size", lambda data, k: 60 * (data.n_rows >= len(X)))


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def least_inertia(path, model, data):
    """Return that of the best centers in a file, which is read without the package."""
    found = [math.inf]
    for name, content in members_of(path).items():
        if name.endswith(".float64"):
            stored = KMeans(model.n_clusters, metric=model.metric)
            stored.cluster_centers_ = np.frombuffer(content, "<f8").reshape(model.n_clusters, -1)
            found.append(-stored.score(data))
    return min(found)


def count_seedings(monkeypatch):
    """Return a list that gets the number of rows of each seeding that is really done."""
    done, seed = [], checkpoint_state.CheckpointState.seed

    def counting(self, data, choose, random_state):
        return seed(self, data, lambda: done.append(data.n_rows) or choose(), random_state)

    monkeypatch.setattr(checkpoint_state.CheckpointState, "seed", counting)
    return done


def test_every_format_has_kept_files():
    wanted = itertools.product(range(1, len(FORMATS) + 1), CASES)
    assert set(map(short_name, KEPT)) == {f"checkpoint-{number}-{name}" for number, name in wanted}


@pytest.mark.parametrize("kept", KEPT, ids=short_name)
def test_a_kept_checkpoint_resumes_from_its_centers(kept, path, monkeypatch):
    case, seedings = CASES[kept.stem], count_seedings(monkeypatch)
    data, model = rows(case.n_rows), case.model(shutil.copy(kept, path))
    model.fit(data)
    assert model.inertia_ <= least_inertia(kept, model, data)
    assert model.inertia_ == -model.score(data) and model.n_iter_ <= model.max_iter
    n_unseeded = max(model._count_runs() - case.run, 0) + (case.stage == "seeding")
    assert seedings.count(len(data)) == n_unseeded
    assert_same_fit(case.model(path).fit(data), model)
    if kept.stem == "given-centers":  # no release may change plain Lloyd
        assert_same_fit(model, case.model(None).fit(data))


@pytest.mark.parametrize("name", CASES)
def test_the_format_changes_only_with_its_number(name, path):
    kept, case = FOLDER / f"checkpoint-{len(FORMATS)}" / f"{name}.zip", CASES[name]
    shape = case.model(None).n_clusters, 2
    with ArchiveFile(kept) as file:
        archive = Archive(file)
        identity, stored = archive.description("journal.json")
        progress = read_progress(archive, identity["format"], stored, shape, math.inf)
    write_progress(path, identity, progress, SimpleNamespace(to_host=np.asarray))
    assert members_of(path) == members_of(kept)


def other_proposals(assign, run, descend, *limits, **options):
    return min(run, descend(run.centers[::-1].copy(), 5), key=lambda found: found.inertia)


@pytest.mark.parametrize("refine", [other_proposals, lambda assign, run, *_, **__: run])
@pytest.mark.parametrize("iteration", [1, 7])
def test_a_search_with_other_steps_resumes_from_the_centers(refine, iteration, path, monkeypatch):
    case = Case({"n_clusters": 13}, 1, "refining", iteration)
    trials = [np.roll(rows(360), shift, axis=0)[::28] for shift in range(3)]

    def three_trials(assign, run, descend, *limits, **options):
        return min([run] + [descend(each, 4) for each in trials], key=lambda found: found.inertia)

    monkeypatch.setattr(search, "refine", three_trials)
    assert cut_off(case, path)
    reached = least_inertia(path, case.model(None), rows(360))
    monkeypatch.setattr(search, "refine", refine)
    seedings = count_seedings(monkeypatch)
    assert case.model(path).fit(rows(360)).inertia_ <= reached and not seedings


def test_a_fit_resumes_from_any_write_to_the_same_bits_and_repeats_no_iteration(
    sampled, path, monkeypatch
):
    files, steps, write = [], [], checkpoints.Checkpoint._write

    def keeping(self, progress):
        write(self, progress)
        files.append(path.read_bytes())

    def counting(self, at, reach=checkpoint_state.CheckpointState.reach):
        if isinstance(at, checkpoint_state.LloydState):
            steps.append(len(files))
        reach(self, at)

    monkeypatch.setattr(checkpoints, "WRITING_SHARE", math.inf)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(checkpoints.Checkpoint, "_write", keeping)
    monkeypatch.setattr(checkpoint_state.CheckpointState, "reach", counting)

    @settings(max_examples=8)
    @given(
        st.fixed_dictionaries(
            {
                "n_clusters": st.integers(2, 9),
                "n_init": st.integers(1, 2),
                "metric": st.sampled_from(["euclidean", "cosine", "manhattan"]),
                "max_iter": st.sampled_from([2, 30]),
                "random_state": st.integers(0, 99),
            }
        ),
        st.sampled_from([None, np.arange(len(X)) % 4]),
        st.lists(st.floats(0, 1, exclude_max=True), min_size=3, max_size=3, unique=True),
    )
    def check(options, weights, moments):
        path.unlink(missing_ok=True)
        del files[:], steps[:]
        KMeans(**options, checkpoint=path).fit(X, sample_weight=weights)
        written, writes_before_step = files.copy(), steps.copy()
        whole = KMeans(**options).fit(X, sample_weight=weights)
        for index in {int(moment * len(written)) for moment in moments}:
            path.write_bytes(written[index])
            steps.clear()
            resumed = KMeans(**options, checkpoint=path).fit(X, sample_weight=weights)
            assert_same_fit(resumed, whole)
            assert len(steps) == sum(count > index for count in writes_before_step)

    check()


def test_a_checkpoint_does_not_grow_with_finished_runs(path):
    sizes = []
    for n_runs in 2, 12:
        path.unlink(missing_ok=True)
        case = Case({"n_init": n_runs, "refine": False, "max_iter": 2}, n_runs, "iterating", 1, 60)
        assert cut_off(case, path)
        members = members_of(path)
        assert json.loads(members["journal.json"])[1]["n_finished"] == n_runs - 1
        sizes.append((len(members), path.stat().st_size))
    assert sizes[0][0] == sizes[1][0] and sizes[1][1] < 1.05 * sizes[0][1]


@pytest.mark.parametrize("ending", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_writes_what_was_not_yet_due(ending, path, monkeypatch):
    def step(self, iteration, centers):
        if iteration.iteration == 2:
            raise ending

    model = KMeans(5, init=X[:5], checkpoint=path)
    monkeypatch.setattr(checkpoints.Checkpoint, "save", lambda *_: None)
    with monkeypatch.context() as patch, pytest.raises(ending):
        patch.setattr(Callback, "step", step)
        model.fit(X)
    assert len(model.fit(X).history_["iteration"]) == model.n_iter_ - 3


@pytest.mark.filterwarnings("ignore:get_state and legacy")
@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64])
def test_the_same_fit_resumes_with_the_same_generator(bits, sampled, path, monkeypatch):
    model, whole = (
        KMeans(5, n_init=2, random_state=np.random.RandomState(bits(0)), checkpoint=each)
        for each in (path, None)
    )
    assert interrupted(model, X, 1) and interrupted(model, X, 4)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Assignment, "labels", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        model.fit(X)  # after the search
    assert_same_fit(model.fit(X), whole.fit(X))
    assert model.random_state.random_sample() == whole.random_state.random_sample()
    with pytest.raises(ValueError, match="other parameters"):
        model.fit(X)


def test_a_later_format_is_refused_and_left(path):
    KMeans(2, random_state=0, checkpoint=path).fit(X)
    identity = {"format": "gpukmeans checkpoint 99"}
    content = rewritten(path, {"journal.json": json.dumps([identity, {}])}).read_bytes()
    with pytest.raises(ValueError, match="format that this release of gpukmeans does not know"):
        KMeans(2, random_state=0, checkpoint=path).fit(X)
    assert path.read_bytes() == content
