"""Checkpoints, progress and callbacks."""

import itertools
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukmeans import KMeans, MiniBatchKMeans, MixedKMeans
from tests.support.checks import assert_same_fit, blobs, column
from tests.support.data import grid
from tests.support.fixtures import in_chunks, interrupted

X = grid(3, 20)[0]


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine"}, {"metric": "minkowski", "p": 3}, {"init": "random"}],
    ids=str,
)
def test_resuming_again_and_again(method, options, tmp_path):
    options = {"n_clusters": 7, "n_init": 2, "random_state": 1, "max_iter": 40, **options}
    model = KMeans(**options, checkpoint=tmp_path / "fit")
    n_stops = sum(
        1 for _ in itertools.takewhile(bool, (interrupted(model, X, 5) for _ in range(99)))
    )
    assert n_stops < 99
    assert_same_fit(model, KMeans(**options).fit(X))
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


def test_resuming_with_other_shards_after_a_relocation(engine, tmp_path, monkeypatch):
    rows, init = column(*range(12), 40), [[0], [1], [900], [901]]
    whole, model = KMeans(4, init=init).fit(rows), KMeans(4, init=init, checkpoint=tmp_path / "fit")
    assert interrupted(model, rows, 1)
    in_chunks(monkeypatch, 7, 0)
    assert_same_fit(model.fit(rows), whole)
    assert len(model.history_["iteration"]) == whole.n_iter_ - 1


def test_a_checkpoint_of_another_fit_is_refused(tmp_path):
    model = KMeans(3, random_state=0, checkpoint=tmp_path / "fit").fit(X)
    saved, changed = (tmp_path / "fit").read_bytes(), X.copy()
    changed[-1, -1] = np.nextafter(X[-1, -1], 0)
    for rows, weights in (changed, None), (X[::-1], None), (X, np.arange(len(X))), (X[1:], None):
        with pytest.raises(ValueError, match="other data or weights"):
            model.fit(rows, sample_weight=weights)
    for change in {"n_clusters": 4}, {"random_state": 1}, {"tol": 0}, {"init": X[:3]}:
        with pytest.raises(ValueError, match="other parameters"):
            KMeans(**model.get_params() | change).fit(X)
    assert (tmp_path / "fit").read_bytes() == saved
    KMeans(3, random_state=np.random.RandomState(1), checkpoint=tmp_path / "other").fit(X)
    KMeans(3, random_state=np.random.RandomState(1), checkpoint=tmp_path / "other").fit(X)
    with pytest.raises(ValueError, match="other parameters"):
        KMeans(3, random_state=np.random.RandomState(2), checkpoint=tmp_path / "other").fit(X)
    with pytest.raises(ValueError, match="callable init"):
        KMeans(3, init=lambda X, k, random_state: X[:k], checkpoint=tmp_path / "third").fit(X)


def test_a_damaged_checkpoint_is_refused_or_harmless(tmp_path):
    path = tmp_path / "fit"
    whole = KMeans(3, random_state=0, checkpoint=path).fit(X)
    saved = path.read_bytes()

    @given(st.integers(1, len(saved) - 1), st.integers(1, 255), st.booleans())
    def check(place, flip, cut):
        path.write_bytes(
            saved[:place] + (b"" if cut else bytes([saved[place] ^ flip]) + saved[place + 1 :])
        )
        try:
            model = KMeans(3, random_state=0, checkpoint=path).fit(X)
        except ValueError as error:
            assert "is damaged" in str(error)
        else:
            assert_same_fit(model, whole)

    check()


def test_an_unwritable_checkpoint_fails_before_the_work(tmp_path):
    with pytest.raises(FileNotFoundError):
        interrupted(KMeans(3, checkpoint=tmp_path / "absent" / "fit"), X, 1)


def test_history(capsys):
    rows = column(0, 1, 10, 11)
    quiet, verbose = (KMeans(2, init=rows[:2], verbose=v).fit(rows).history_ for v in (0, 1))
    assert verbose["iteration"].tolist() == [0, 1, 2] and verbose["rows_moved"].tolist() == [
        4,
        1,
        0,
    ]
    assert verbose["inertia"][[0, 2]].tolist() == [181, 1] and np.isnan(quiet["inertia"]).all()
    assert_array_equal(quiet["shift"], verbose["shift"])
    assert "Iteration 1, inertia 21.5" in capsys.readouterr().out


@pytest.mark.parametrize("estimator", [KMeans, MixedKMeans])
def test_a_terminal_gets_one_line(estimator, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    model = estimator(3, n_init=1, verbose=1, random_state=0).fit(X)
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("\n") == 1
    assert "\rSeeding" in printed.err and "\rIterating: iteration 0, inertia" in printed.err
    assert len(model.history_["inertia"]) == model.n_iter_


@pytest.mark.skipif(not hasattr(KMeans, "set_callbacks"), reason="needs scikit-learn 1.9")
def test_a_callback_follows_the_fit_and_stops_it():
    rows, events = blobs(500, 2), []

    class Stopper:
        def setup(self, estimator, context):
            events.append("setup")

        def on_fit_task_begin(self, estimator, context): ...

        def on_fit_task_end(self, estimator, context, *, X, fitted_estimator):
            events.append(-fitted_estimator.score(X))
            return len(events) == 4

        def teardown(self, estimator, context):
            events.append("teardown")

    model = KMeans(6, init=rows[:6]).set_callbacks(Stopper()).fit(rows)
    assert_same_fit(model, KMeans(6, init=rows[:6], max_iter=3).fit(rows))
    assert events[0] == "setup" and events[-3:] == [model.inertia_, model.inertia_, "teardown"]


@pytest.mark.skipif(not hasattr(KMeans, "set_callbacks"), reason="needs scikit-learn 1.9")
def test_a_callback_follows_a_mini_batch_fit_and_stops_it():
    rows, scores = blobs(500, 2), []

    class Stopper:
        def setup(self, estimator, context): ...

        def on_fit_task_begin(self, estimator, context): ...

        def on_fit_task_end(self, estimator, context, *, X, fitted_estimator):
            scores.append(-fitted_estimator.score(X))
            return len(scores) == 3

        def teardown(self, estimator, context): ...

    model = MiniBatchKMeans(6, batch_size=50, random_state=0).set_callbacks(Stopper()).fit(rows)
    assert model.n_steps_ == 3 and scores[-2:] == [model.inertia_, model.inertia_]
