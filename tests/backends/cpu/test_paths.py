"""The CPU backend, left to choose its own ways, equals the oracle and stays within its input."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukmeans import pairwise_distances
from gpukmeans.backends.cpu.assign.blocked import block_screen
from gpukmeans.backends.cpu.jit import target
from gpukmeans.backends.cpu.ops import squares
from tests.support import oracle
from tests.support.checks import assert_equals_oracle, blobs
from tests.support.data import problems

pytestmark = pytest.mark.parametrize("engine", ["cpu"], indirect=True)

LAYOUTS = {
    "C": lambda make, n, d: make(n, d),
    "F": lambda make, n, d: make(d, n).T,
    "reversed": lambda make, n, d: make(n, d)[::-1, ::-1],
    "stepped": lambda make, n, d: make(2 * n - 1, 3 * d - 2)[::-2, ::3],
    "unaligned": lambda make, n, d: make(n, d, gap=1),
}


def test_random_problems(engine, monkeypatch):
    """The widths and patiences reach measured floats, and bytes that give up."""

    @given(problems(150, st.integers(126, 140)), st.sampled_from([-1, 0.01, block_screen.PATIENCE]))
    def check(problem, patience):
        monkeypatch.setattr(block_screen, "PATIENCE", patience)
        assert_equals_oracle(**problem)

    check()


@pytest.mark.skipif(target.BYTE_DOT is None, reason="this processor has no dot product of bytes")
def test_bytes_give_up_in_the_middle_of_a_run(engine):
    X, backend = blobs(1500, 130), engine()
    rows, centers = backend.load(X), X[:60].astype(np.float64)
    assigner, as_bytes = backend.assigner(rows, len(centers)), []
    for spread in 1, 0.99, 0.98, 1e-4, 1.1e-4, 1.2e-4, 1:  # bytes cannot tell close centers apart
        some = centers[0] + spread * (centers - centers[0])
        assert_array_equal(assigner.assign(rows, some), oracle.assign(X, some)[0])
        as_bytes.append(assigner.screen.form.as_bytes)
    assert as_bytes == [True] * 3 + [False] * 4


@pytest.mark.parametrize("shape", [(1, 1, 96), (23, 6, 101), (9, 35, 2100)])
def test_distance_matrix_of_many_columns(engine, shape, monkeypatch):
    monkeypatch.setattr(squares, "CACHED_VALUES", 1 << 12)
    X, Y = blobs(shape[0], shape[2]), blobs(shape[1], shape[2], 1, np.float64)
    assert_array_equal(pairwise_distances(X, Y), np.sqrt(oracle.distance_matrix(X, Y)))


def fenced(values, layout, at_end):
    """Return a copy that touches a page which cannot be read."""

    def make(*shape, gap=0):
        size, page = shape[0] * shape[1] * values.itemsize + gap, mmap.PAGESIZE
        room = size + -size % page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for fence in memory[:page], memory[-page:]:
            place = ctypes.c_void_p(fence.ctypes.data)
            assert ctypes.CDLL(None).mprotect(place, ctypes.c_size_t(page), 0) == 0
        return np.ndarray(shape, values.dtype, memory, page + (room - size if at_end else gap))

    copy = LAYOUTS[layout](make, *values.shape)
    copy[:] = values
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_nothing_is_read_beyond_the_rows(engine, dtype, layout):
    for n_features, at_end in (
        (1, True),
        (7, False),
        (7, True),
        (9, True),
        (101, False),
        (101, True),
    ):
        X = fenced(np.abs(20 * blobs(67, n_features)).astype(dtype), layout, at_end)
        model = assert_equals_oracle(X, X[:3], max_iter=2)
        assert_array_equal(model.predict(X), model.labels_)
        assert_array_equal(model.transform(X).argmin(axis=1), model.labels_)


def test_strides_of_zero(engine):
    X = np.broadcast_to(blobs(67, 1), (67, 70))
    for rows in X, X.T:
        assert_equals_oracle(rows, blobs(3, rows.shape[1]), max_iter=2)
