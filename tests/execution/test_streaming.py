"""However the rows are split, the bits are the same."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukmeans import KMeans, kmeans_plusplus, select_k
from gpukmeans.algorithms import effort
from gpukmeans.backends import selection
from gpukmeans.backends.job import Job
from gpukmeans.execution import memory
from gpukmeans.inputs.validation import as_bytes
from gpukmeans.runtime import threads
from tests.support.checks import assert_same_fit, blobs, column, plainly
from tests.support.data import KINDS, make_data
from tests.support.emulator import memory as emulated_memory
from tests.support.fixtures import Counted, in_chunks, minimum_for, peak_bytes, tuned

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@tuned
@pytest.mark.filterwarnings("ignore:.*have no direction")
def test_random_splits(engine, method):
    @settings(max_examples=settings().max_examples // 3)
    @given(st.data(), st.sampled_from(list(KINDS)), st.integers(2, 120), st.integers(0, 99))
    def check(data, kind, n_rows, seed):
        X = make_data(kind, n_rows, data.draw(st.sampled_from([2, 5, 70])), seed, np.float32)
        X[n_rows // 2 :: 7] = 0
        weights = data.draw(st.sampled_from([None, np.r_[1, np.arange(n_rows - 1) // 9 % 3 / 7]]))
        model = KMeans(
            data.draw(st.integers(1, min(n_rows, 7))),
            init=data.draw(st.sampled_from(["k-means++", "random"])),
            metric=data.draw(st.sampled_from(["euclidean", "cosine"])),
            n_init=1,
            random_state=seed,
        )
        whole = plainly(lambda: KMeans(**model.get_params()).fit(X, sample_weight=weights))
        with pytest.MonkeyPatch.context() as patch:
            length = data.draw(st.integers(n_rows // 6 + 1, n_rows))
            in_chunks(patch, length, data.draw(st.sampled_from([0, 5000, 30_000, 10**9])))
            model.fit(X, sample_weight=weights)
        assert_same_fit(model, whole)
        assert_array_equal(model.cluster_sizes_, whole.cluster_sizes_)

    check()


@tuned
@pytest.mark.parametrize("n_features", [4, 96])
def test_budgets_hold(engine, n_features, tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "SAMPLED_ROWS", 64)
    monkeypatch.setattr(effort, "TRIAL_WORK", 0)
    monkeypatch.setattr(threads, "SHORTEST_CHUNK", 150_000)
    np.save(tmp_path / "rows.npy", blobs(12_000_000 // (n_features + 100), n_features))
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")

    def fit(max_memory):
        return KMeans(12, random_state=0, max_iter=3, max_memory=max_memory).fit(X)

    whole, minimum, fits = fit(None), minimum_for(fit), []
    for budget in minimum, minimum + (8 << 20), minimum + (24 << 20):
        assert peak_bytes(lambda: fits.append(fit(budget))) - 4 * len(X) <= budget  # noqa: B023
        assert_same_fit(fits[-1], whole)
    assert peak_bytes(lambda: fits.append(fits[0].assign(X))) - 8 * len(X) <= minimum
    assert_array_equal(fits[-1][0], whole.labels_)


@tuned
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_budgets_hold_with_wide_rows(engine, metric):
    X, engine().n_threads = blobs(260, 20_001), 1
    model = KMeans(1, init=X[:1], max_iter=2, metric=metric)
    for call in model.fit, model.predict:
        budget = minimum_for(lambda size: model.set_params(max_memory=size) and call(X))  # noqa: B023
        model.max_memory = budget = budget + 32 * len(X)
        call(X)  # compiles
        assert peak_bytes(partial(call, X)) <= budget


@tuned
@pytest.mark.parametrize("kind", ["hdf5", "zarr", "slices"])
def test_sliceable_arrays(engine, kind, tmp_path):
    X = np.abs(blobs(12_000, 64) * 30).astype(">i2" if kind == "hdf5" else "f4")
    import h5py
    import zarr

    with h5py.File(tmp_path / "rows.h5", "w") as file:
        source = {
            "hdf5": lambda: file.create_dataset("X", data=X),
            "zarr": lambda: zarr.create_array(tmp_path / "rows", data=X, chunks=(5000, 64)),
            "slices": lambda: Counted(X),
        }[kind]()

        def fit(max_memory, rows=source):
            return KMeans(4, init=X[:4], max_iter=3, max_memory=max_memory).fit(rows)

        whole, model = fit(None, X), fit(minimum_for(fit) + (2 << 20))
        assert_same_fit(model, whole)
        if kind == "slices":
            lengths, readers = zip(*source.reads, strict=True)
            assert max(lengths) < len(X) / 2 and len(set(readers)) > 1
        assert_array_equal(model.transform(source), whole.transform(X))
        assert model.score(source) == -whole.inertia_
        assert_same_fit(fit(None), whole)


def test_a_fit_streams_when_little_is_free(monkeypatch):
    source = Counted(blobs(30_000, 3))
    whole = KMeans(3, init=source[:3], max_iter=2).fit(source.array)
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 0)
    assert memory.free_host_bytes() > 1 << 20
    monkeypatch.setattr(memory, "free_host_bytes", lambda: 1 << 20)
    assert_same_fit(KMeans(3, init=source[:3], max_iter=2).fit(source), whole)
    assert max(length for length, _ in source.reads) < 30_000


def test_what_cannot_be_streamed_is_not_read(monkeypatch):
    monkeypatch.setattr(memory, "budget_of", lambda *job: 0)
    source = Counted(blobs(50, 3))
    with pytest.raises(ValueError, match="p=1 needs all rows in memory"):
        KMeans(2, metric="manhattan").fit(source)
    assert [length for length, _ in source.reads] == [1]


def test_numpy_integers_do_not_overflow_a_plan():
    job = Job(np.broadcast_to(np.float32(0), (10**7, 768)), 8, 20)
    assert memory.needs_of(job, selection.cpu_backend(np.int32(1), job)).of(10**7) > 2**34


def test_nan_in_the_last_chunk(monkeypatch):
    in_chunks(monkeypatch, 7, 0)
    X = blobs(30, 3)
    X[29, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 29, column 1"):
        KMeans(2).fit(Counted(X))


def test_relocation_across_chunks(engine, monkeypatch):
    in_chunks(monkeypatch, 2, 10**6)
    model = KMeans(4, init=[[50], [60], [900], [901]]).fit(column(50, 52, 60, 62, 55, 50))
    assert model.cluster_centers_.ravel().tolist() == [50, 61, 55, 52]


def test_plusplus_across_chunks(monkeypatch):
    X = np.r_[blobs(50, 2), [[1e37, 0]]]
    whole = kmeans_plusplus(X, 6, random_state=0)[1]
    in_chunks(monkeypatch, 9, 0)
    assert_array_equal(kmeans_plusplus(X, 6, random_state=0)[1], whole)


@pytest.mark.parametrize("spare", [0, 10**9, None])
def test_two_gpus(machine, spare, monkeypatch):
    X = blobs(40, 3)
    whole = KMeans(3, random_state=0, max_iter=2, device="cpu").fit(X)
    if spare is not None:
        in_chunks(monkeypatch, 12, spare)
    model = KMeans(3, random_state=0, max_iter=2, device=["cuda:0", "cuda:1"]).fit(X)
    assert_same_fit(model, whole)
    assert model.device_ == ["cuda:0", "cuda:1"]
    assert_array_equal(model.predict(X), whole.labels_)


def test_host_rows_larger_than_the_gpu(machine, monkeypatch):
    monkeypatch.setattr("gpukmeans.backends.cuda.cupy_backend.CupyBackend.chunk_size", 1 << 15)
    X = blobs(100_000, 40)

    def fit(max_memory, device="cuda"):
        return KMeans(4, init=X[:4], max_iter=2, device=device, max_memory=max_memory).fit(X)

    def n_uploads_aside():
        return sum(call.kind == "upload" and call.stream != 0 for call in machine.calls)

    budget = minimum_for(fit) + (1 << 20)
    assert budget < X.nbytes
    machine.capacity = emulated_memory.used[0] + budget
    model = fit(budget)
    assert_same_fit(model, fit(None, "cpu"))
    assert n_uploads_aside() > 10
    machine.clear_log()
    assert_array_equal(model.predict(X), model.labels_)
    assert n_uploads_aside() > 1


def test_rows_are_not_read_for_tasks_that_need_none(monkeypatch):
    in_chunks(monkeypatch, 10, 10**9)
    source = Counted(blobs(200, 3))
    KMeans(3, init=source.array[:3], max_iter=2, tol=0).fit(source)
    n_passes = 1 + 2 + 1 + 1  # the range, the iterations, the last labels, and the inertia
    assert sum(length for length, _ in source.reads) < (n_passes + 0.5) * 200


def test_sizes():
    sizes = [as_bytes(text) for text in ("8GB", "1.5 GiB", "200mb", "64k", "12", 3e9)]
    assert sizes == [8 * 10**9, 3 << 29, 2 * 10**8, 64_000, 12, 3 * 10**9]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_memory": "lots"}, "such as '8GB'; got 'lots'"),
        ({"max_memory": 1000, "metric": "manhattan"}, "at least"),
        ({"device": []}, "different devices"),
        ({"device": ["cuda:0", "cuda:0"]}, "different devices"),
        ({"device": ["cpu", "cuda"], "metric": "manhattan"}, "p=1 needs all rows in one place"),
        ({"device": ["cpu", "cuda"], "init": lambda *_: 0}, "callable init needs all rows"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value,
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2, **options).fit(blobs(10, 2))
    with pytest.raises(ValueError, match="select_k needs all rows"):
        select_k(blobs(10, 2), [2], device=["cpu", "cuda"])
