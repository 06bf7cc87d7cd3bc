"""Whole calls on `device="cuda"`, behind the product's own choices, equal the CPU's bit for bit."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_sample_image, load_wine
from sklearn.preprocessing import scale

import gpukmeans
from gpukmeans import KMeans, MiniBatchKMeans, MixedKMeans
from gpukmeans.algorithms import effort
from gpukmeans.backends.cuda import discovery
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.backends.cuda.transfer import upload
from tests.support.checks import assert_same_fit, blobs
from tests.support.fixtures import in_chunks

pytestmark = [pytest.mark.gpu, pytest.mark.short]
D = 17  # most tests share it, since kernels are compiled for each width


@pytest.fixture(autouse=True)
def _with_our_kernels():
    yield
    assert not discovery.faults
    assert not discovery.why_not_triton(open_backend(0).card)


def assert_same_on_gpu(model, X, weights=None, device="cuda"):
    found, wanted = (
        type(model)(**model.get_params() | {"device": name, "random_state": 0}).fit(
            X, None, weights
        )
        for name in (device, "cpu")
    )
    assert "cuda" in str(found.device_)
    assert_same_fit(found, wanted)
    for name, column in wanted.history_.items():
        assert_array_equal(found.history_[name], column)
    assert_array_equal(found.cluster_sizes_, wanted.cluster_sizes_)
    assert_array_equal(found.predict(X), wanted.labels_)
    return found


def test_wine():
    model = assert_same_on_gpu(KMeans(3), scale(load_wine().data))
    assert round(model.inertia_, 4) == 1277.9285


def test_the_pixels_of_a_photograph():
    pytest.importorskip("PIL", reason="it decodes the photograph")
    pixels = load_sample_image("china.jpg")[::2].reshape(-1, 3)
    assert len(pixels) > 8 * 16 * effort.SAMPLED_ROWS  # so it is seeded from a sample
    assert_same_on_gpu(KMeans(8), pixels)


@pytest.mark.parametrize("dtype", ["f8", "f2", ml_dtypes.bfloat16, "i8", "?"], ids=str)
def test_dtypes(dtype):
    X = blobs(300, 3) * 20
    X = X > 0 if dtype == "?" else X.astype(dtype)
    assert_same_on_gpu(KMeans(4, init=X[np.unique(X.astype(float), True, axis=0)[1][:4]]), X)


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine"}, {"metric": "manhattan"}, {"metric": "minkowski", "p": 2.7}],
    ids=str,
)
def test_refined_default_fits(options, monkeypatch):
    monkeypatch.setattr(effort, "MAX_SMALL_WORK", 0)  # batched seeding and momentum
    has_means = "metric" not in options or options["metric"] == "cosine"
    X = blobs(2100 if has_means else 150, D)
    weights = np.arange(len(X)) % 4 / 3
    assert_same_on_gpu(KMeans(12 if has_means else 4, max_iter=40, **options), X, weights)


def test_refinement_splits_clusters_at_their_farthest_rows():
    """Those are found by a float64 maximum, which CuPy would round through float32."""
    X = np.r_[blobs(60, D) / 9, blobs(60, D, 1) / 9 + 5, blobs(60, D, 2) / 9 + 9]
    plain = KMeans(3, init=X[[0, 1, 70]], device="cuda")
    refined = assert_same_on_gpu(plain.set_params(refine=True), X)
    assert refined.inertia_ < plain.set_params(refine=False).fit(X).inertia_ / 10


@pytest.mark.parametrize(("n_features", "n_clusters"), [(D, 300), (300, 1030)])
def test_several_tiles(n_features, n_clusters):
    X = blobs(n_clusters + 200, n_features)
    assert_same_on_gpu(KMeans(n_clusters, init=X[:n_clusters], max_iter=2), X)


def test_relocation_and_fortran_order():
    X = np.asfortranarray(blobs(300, D))
    assert_same_on_gpu(KMeans(5, init=np.r_[X[:3], X[:2] + 99]), X)


def test_two_cards():
    if discovery.count_cards() < 2:
        pytest.skip("there is one card")
    assert_same_on_gpu(KMeans(5), blobs(300, D), device=["cuda:0", "cuda:1"])


def test_streaming(monkeypatch):
    monkeypatch.setattr(upload, "BUFFER_BYTES", 2000)
    in_chunks(monkeypatch, 100, 0)
    assert_same_on_gpu(KMeans(5, max_iter=6), blobs(400, D))


def test_without_triton(monkeypatch):
    X = blobs(300, D)
    with monkeypatch.context() as patch:
        patch.setattr(discovery, "why_not_triton", lambda card: "a test says so")
        assert_same_on_gpu(KMeans(5, max_iter=30), X)


def test_sparse_rows():
    X = blobs(200, D)
    assert_same_on_gpu(KMeans(4, max_iter=5), sparse.csr_array(X * (X > 0.5)))


def test_mini_batches():
    X = blobs(600, D)
    found, wanted = (
        MiniBatchKMeans(4, batch_size=64, max_iter=2, random_state=0, device=device)
        .fit(X)
        .partial_fit(X[:50])
        for device in ("cuda", "cpu")
    )
    assert_array_equal(found.cluster_centers_, wanted.cluster_centers_)
    assert (found.inertia_, found.device_) == (wanted.inertia_, "cuda:0")


def test_mixed_tables():
    X = blobs(120, 2).astype(object)
    X[:, 1] = np.where(X[:, 1] > 0, "yes", "no")
    found, wanted = (
        MixedKMeans(2, n_init=1, random_state=0, device=device).fit(X) for device in ("cuda", "cpu")
    )
    assert_array_equal(found.labels_, wanted.labels_)
    assert found.inertia_ == wanted.inertia_


CALLS = {
    "kmeans_batched": lambda X, d: gpukmeans.kmeans_batched(
        X.reshape(2, -1, D), 3, init=X[:3], **d
    ),
    "kmeans_plusplus": lambda X, d: gpukmeans.kmeans_plusplus(X, 4, random_state=0, **d),
    "pairwise_distances": lambda X, d: [gpukmeans.pairwise_distances(X, X[:20], **d)],
    "silhouette_score": lambda X, d: [gpukmeans.silhouette_score(X, np.arange(120) % 3, **d)],
    "select_k": lambda X, d: gpukmeans.select_k(X, [2, 3], random_state=0, **d).table.values(),
}


@pytest.mark.parametrize("name", CALLS)
def test_functions(name):
    found, wanted = (CALLS[name](blobs(120, D), {"device": device}) for device in ("cuda", "cpu"))
    for some, others in zip(found, wanted, strict=True):
        assert_array_equal(some, others, strict=True)
