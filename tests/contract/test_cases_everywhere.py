"""The inputs of test_cases.py through every other way to cluster, on the CPU."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from gpukmeans import KMeans, MiniBatchKMeans, MixedKMeans, k_means, kmeans_batched, select_k
from tests.support.checks import blobs, column
from tests.support.data import FILL, LAYOUTS
from tests.support.fixtures import Counted, in_chunks

pytestmark = [
    pytest.mark.usefixtures("engine"),
    pytest.mark.parametrize("engine", ["plain", "cpu"], indirect=True),
]


def outcome(model):
    return np.asarray(model.cluster_centers_), model.labels_, model.inertia_


def streamed(X, k, w, **options):
    with pytest.MonkeyPatch.context() as patch:
        in_chunks(patch, len(X) // 3 + 1, 0)
        return k_means(Counted(X), k, sample_weight=w, **options)


def batched(X, k, w, **options):
    return [part[0] for part in kmeans_batched(X[None], k, sample_weight=w, **options)]


def selected(X, k, w, **options):
    return outcome(select_k(X, [k], sample_weight=w, **options).models[k])


def mixed(X, k, w, init=None, **options):
    model = MixedKMeans(k, standardize=False, numeric=list(range(X.shape[1])), n_init=2, **options)
    return outcome(model.fit(X, sample_weight=w))


def one_batch(X, k, w, **options):
    return outcome(MiniBatchKMeans(k, **options).partial_fit(X, sample_weight=w))


def random_batches(X, k, w, **options):
    return outcome(MiniBatchKMeans(k, **options).fit(X, sample_weight=w))


def sparsely(way):
    return lambda X, k, w, **options: way(sparse.csr_array(X), k, w, **options)


def function(X, k, w, **options):
    return k_means(X, k, sample_weight=w, **options)


DENSE = {way.__name__: way for way in (function, streamed, batched, selected, mixed, one_batch)}
DENSE["random_batches"] = random_batches
WAYS = DENSE | {
    f"sparse {way.__name__}": sparsely(way) for way in (function, one_batch, random_batches)
}


def ways(names):
    return pytest.mark.parametrize("way", [WAYS[name] for name in names], ids=list(names))


def scaled(exponent):
    X = (column(1, 2, 11, 12, dtype=np.float64) * 2.0**exponent).astype(np.float32)
    return X, [0, 0, 1, 1], 4.0**exponent


# Rows, their labels, the inertia, and perhaps weights
KNOWN = {
    "cancellation": (
        column(*(sign * (1e5 + step) for sign in (1, -1) for step in (0, 0.25, 2, 2.25))),
        [0, 0, 1, 1, 2, 2, 3, 3],
        0.125,
    ),
    "tight and far": (column(-1024.125, -1023.875, 1023.875, 1024.125), [0, 0, 1, 1], 0.0625),
    "fill value": (column(1, 2, 11, 12, FILL), [0, 0, 1, 1, 2], 1),
    **{f"times 2^{exponent}": scaled(exponent) for exponent in (-140, -100, 100)},
    "zero weight": (column(0, 1, 10, 11, 1e6), [0, 0, 1, 1, 1], 1, [1, 1, 1, 1, 0]),
    "weights": (column(0, 4, 99), [0, 0, 1], 12, [3, 1, 1]),
    "bytes": (column(0, 2, 250, 254, dtype=np.uint8), [0, 0, 1, 1], 10),
    "bool": (column(0, 0, 1, 1, dtype=bool), [0, 0, 1, 1], 0),
    "half": (column(59_968, 59_968, 60_000, 60_000, dtype=np.float16), [0, 0, 1, 1], 0),
}


@ways(WAYS)
def test_known_answers(way, request):
    name = request.node.callspec.id
    for case, (X, wanted, least, *weights) in KNOWN.items():
        if "sparse" in name and X.dtype == np.float16:  # SciPy has no such matrices
            continue
        init = X[np.unique(wanted, return_index=True)[1]]
        _, labels, inertia = way(X, len(init), *weights or [None], init=init, random_state=0)
        assert_array_equal(labels[:, None] == labels, np.equal.outer(wanted, wanted), case)
        assert_allclose(inertia, least, 0.5 if "random" in name else 0, err_msg=case)


@ways([name for name in WAYS if "one_batch" not in name])
def test_an_empty_cluster_is_put_to_use(way):
    X, init = column(50, 51, 60, 61), column(50, 60, 900)
    assert len(set(way(X, 3, None, init=init, random_state=0)[1])) == 3


@ways([name for name in WAYS if "one_batch" not in name and name != "mixed"])
def test_a_fill_value_keeps_its_center(way):
    X = np.r_[blobs(1000, 1), column(FILL)]
    alone = KMeans(4, init=X[:4]).fit(X[:-1]).inertia_
    assert way(X, 5, None, init=X[[0, 1, 2, 3, -1]], random_state=0)[2] < 1.5 * alone


@ways(WAYS)
def test_too_few_distinct_rows_warn_once(way):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert way(np.repeat(column(0.1, 0.7, 3.3), 3, axis=0), 5, None, random_state=0)[2] == 0
    assert [each.category for each in caught] == [ConvergenceWarning]
    assert way is mixed or caught[0].filename == __file__


@ways(WAYS)
def test_bad_values_are_named(way):
    for value, word in (np.nan, "NaN"), (np.inf, "infinity"), (1e160, "overflow"):
        if way is not mixed or word != "NaN":  # in a table that is a gap
            with pytest.raises(ValueError, match=f"{word}.* at row 4|at row 4.*{word}"):
                way(column(1, 2, 3, 4, value, dtype=np.float64), 2, None)


@ways(DENSE)
def test_layout_changes_no_bit_and_a_fit_changes_no_input(way):
    X, weights = blobs(30, 3), np.arange(30.0)
    wanted = way(X, 2, weights, max_iter=2, random_state=0)
    for layout in LAYOUTS.values():
        found = way(layout(X), 2, weights, max_iter=2, random_state=0)
        for part, wanted_part in zip(found, wanted, strict=True):
            assert_array_equal(part, wanted_part, strict=True)
    assert (blobs(30, 3) == X).all() and (weights == np.arange(30)).all()
    with pytest.raises(ValueError, match="masked cells"):
        way(np.ma.masked_greater(X, 1), 2, None)
