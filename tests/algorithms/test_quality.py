"""Default fits on data whose inertia lies in a few rows: outliers, fill values and heavy tails."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import families, quality
from gpukmeans import KMeans
from gpukmeans.algorithms.seeding.coreset import representative_sample
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.shard import Shard
from tests.support.checks import assert_same_fit, column, plainly
from tests.support.fixtures import in_chunks, tuned

pytestmark = pytest.mark.filterwarnings("ignore:.*have no direction")


def far_groups(seed, n_rows, n_copies):
    """Return rows, and their true labels: 4 blobs, 3 fill values, and 7 far groups of 3 rows."""
    rng = np.random.default_rng(seed)
    sizes = [*[n_copies] * 3, *[3] * 7]
    labels = np.r_[np.arange(4, 14).repeat(sizes), np.arange(n_rows - sum(sizes)) % 4]
    scales = np.r_[[100] * 4, 1e6, 1e9, 1e12, np.logspace(3.5, 5, 7)]
    X = (np.eye(14) * scales[:, None])[labels] + rng.normal(size=(n_rows, 14))
    order = rng.permutation(n_rows)
    return X[order], labels[order]


def is_same_partition(labels, others):
    return len(set(zip(labels, others, strict=True))) == len(set(labels)) == len(set(others))


def ratios(X, n_clusters, seeds=range(3)):
    return [
        KMeans(n_clusters, random_state=seed).fit(X).inertia_
        / sklearn.cluster.KMeans(n_clusters, random_state=seed).fit(X).inertia_
        for seed in seeds
    ]


@tuned
@pytest.mark.parametrize("refine", ["auto", False])
def test_a_fill_value_hides_no_far_group(engine, refine):
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=1_000_000)
    rare = rng.choice(len(labels), 1080, replace=False)
    labels[rare] = np.arange(5, 14).repeat([10] * 8 + [1000])
    true = np.r_[10 * np.eye(5, 4), 500 * np.eye(4), -500 * np.eye(4), np.full((1, 4), -9999)]
    X = true[labels] + rng.normal(size=(len(labels), 4)) * (labels < 13)[:, None]
    for seed in range(3):
        sizes = KMeans(14, random_state=seed, refine=refine).fit(X).cluster_sizes_
        assert sorted(sizes)[:9] == [10] * 8 + [1000] and sizes.max() < 201_000


@tuned
@pytest.mark.parametrize(
    "options", [{}, {"metric": "manhattan"}, {"metric": "minkowski", "p": 3}], ids=str
)
def test_far_groups_at_many_scales_are_found(engine, method, options):
    @settings(max_examples=settings().max_examples // 6)
    @given(st.integers(0, 9999), st.sampled_from([1, 100]), st.booleans())
    def check(seed, n_copies, is_weighted):
        X, labels = far_groups(seed, 3000, n_copies)
        weights = np.random.default_rng(seed).uniform(0.5, 2, len(X)) if is_weighted else None
        model = KMeans(14, random_state=seed, **options).fit(X, None, weights)
        assert is_same_partition(model.labels_, labels)

    check()


@tuned
def test_rare_directions_are_found(engine, method):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(12).repeat([900] * 4 + [100] + [3] * 7))
    tilts = np.r_[[1e-3] * 4, 9, np.logspace(-1.5, -0.5, 7)]
    X = (1 + np.diag(tilts))[labels] + rng.normal(0, 1e-5, (len(labels), 12))
    X *= rng.lognormal(size=(len(X), 1))
    for seed in range(5):
        model = KMeans(12, metric="cosine", random_state=seed).fit(X)
        assert is_same_partition(model.labels_, labels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_extra_rounds_have_the_same_bits_everywhere(
    engine,
    method,
    metric,
    is_weighted,
    monkeypatch,
):
    X = far_groups(0, 300, 8)[0]
    X = (X + 1e6 * (metric == "cosine")).astype(np.float32)
    X[-1], weights = 0, np.arange(len(X)) % 4 / 3 if is_weighted else None

    def fit():
        return KMeans(12, metric=metric, random_state=0).fit(X, None, weights)

    wanted = plainly(fit)
    assert_same_fit(fit(), wanted)
    if engine.name in ("plain", "cpu"):
        in_chunks(monkeypatch, 110, 10**9 * is_weighted)
        assert_same_fit(fit(), wanted)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("method", ["batched", "sampled"], indirect=True)
def test_extra_rounds_and_relocation_on_dask(client, method):
    X = far_groups(0, 300, 8)[0]
    for options in {"random_state": 0}, {"init": X[[0] * 12]}:
        fits = [KMeans(12, max_iter=2, **options).fit(rows) for rows in (da.from_array(X, 150), X)]
        assert_same_fit(*fits)


@tuned
def test_sparse_far_groups_are_found(engine, method):
    X, labels = far_groups(0, 3000, 100)
    X = scipy.sparse.csr_array(np.where(abs(X) > 2, np.minimum(X, 1e6), 0))
    for seed in range(5):
        assert is_same_partition(KMeans(14, random_state=seed).fit(X).labels_, labels)


def test_the_sample_weighs_each_far_group_rightly():
    X, labels = far_groups(0, 20_000, 200)
    for seed in range(5):
        data = Dataset.whole(ArrayBackend(), np.c_[X, labels], None)
        shard = representative_sample(data, 14, 2048, np.random.RandomState(seed)).only_shard
        found = np.bincount(shard.rows.values[:, -1].astype(int), shard.weights)
        np.testing.assert_allclose(found / found.sum(), np.bincount(labels) / len(X), rtol=0.1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_extreme_scales_and_weights_stay_finite(method):
    @given(
        st.integers(0, 9999),
        st.sampled_from([1e-170, 1e-150, 1, 1e60, 1e139]),
        st.sampled_from([(0, 0), (-60, 0), (-300, 0), (-300, -290)]),
        st.sampled_from([2, 5, 14]),
    )
    def check(seed, scale, exponents, n_clusters):
        X, rng = far_groups(seed, 200, 5)[0] * scale, np.random.default_rng(seed)
        X[-1, 0] = max(X[-1, 0], 1e-150)  # without one such value it is refused
        weights = 10 ** rng.uniform(*exponents, len(X)) * (np.arange(len(X)) % 9 > 0)
        model = KMeans(n_clusters, random_state=seed).fit(X, None, weights)
        assert np.isfinite(model.cluster_centers_).all()
        assert model.inertia_ == -model.score(X, sample_weight=weights)

    check()


@tuned
def test_heavy_tails_beat_scikit_learn(engine):
    rng = np.random.default_rng(0)
    assert max(ratios(rng.standard_cauchy((50_000, 50)), 50)) < 1
    assert max(ratios(rng.pareto(1.2, (100_000, 30)), 30)) < 1


@tuned
def test_nearly_as_many_clusters_as_distinct_rows(engine):
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=(2500, 1))
    picks = rng.integers(len(values), size=600_000)
    model = KMeans(2000, random_state=0).fit(values[picks])
    peer = sklearn.cluster.KMeans(2000, random_state=0).fit(values, None, np.bincount(picks))
    assert model.cluster_sizes_.all() and model.converged_ and model.n_iter_ < 50
    assert model.inertia_ < peer.inertia_


def test_a_split_sets_one_far_row_apart(engine):
    X = np.r_[np.random.default_rng(0).normal(size=(2000, 2)), [[90, 0], [0, 500], [0, 520]]]
    model = KMeans(3, init=X[[0, -2, -1]], refine=True).fit(X)
    assert sorted(model.cluster_sizes_) == [1, 2, 2000]


def test_an_outlier_gives_its_center_to_a_farther_one(engine):
    X = column(*[0] * 50, 10, -20)
    assert KMeans(2, init=[[0], [10]], refine=True).fit(X).cluster_centers_.min() == -20


@tuned
def test_copies_move_together(engine):
    X, init = column(0, 4, 7, 1000).repeat(4000, axis=0), [[2], [7], [1000]]
    found = [KMeans(3, init=init, refine=refine).fit(X).inertia_ for refine in (False, True)]
    assert found == [8 * 4000, 4.5 * 4000]


@tuned
def test_ordinary_rows_are_assigned_only_a_few_times(engine, monkeypatch):
    X, passes = families.blobs(np.random.default_rng(0), 140_000, 64, 16, 3), []
    assign = Shard.assign
    monkeypatch.setattr(
        Shard, "assign", lambda shard, *rest: passes.append(shard.n_rows) or assign(shard, *rest)
    )
    model = KMeans(16, random_state=0).fit(X)
    assert passes.count(len(X)) <= model.n_iter_ + 2


@tuned
def test_the_benchmark_runs(engine, tmp_path, monkeypatch, capsys):
    arguments = ["several fills", "duplicates", "--seeds", "1", "--cache", str(tmp_path)]
    monkeypatch.setattr("sys.argv", ["quality", *arguments])
    assert quality.main() == 0
    printed = capsys.readouterr().out
    assert quality.main() == 0 and capsys.readouterr().out == printed
