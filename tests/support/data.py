"""Data that several test files share."""

import numpy as np
from hypothesis import strategies as st

from tests.support.checks import blobs


def _with(X, index, value):
    X[index] = value
    return X


KINDS = {
    "blobs": lambda X, rng: X,
    "ties": lambda X, rng: np.sign(X),
    "duplicates": lambda X, rng: X[rng.integers(len(X) // 3 + 1, size=len(X))],
    "offset": lambda X, rng: X + 1e6,
    "loud column": lambda X, rng: _with(X, np.s_[:, 0], 1000 * X[:, 0]),
    "far apart": lambda X, rng: X + 1e7 * rng.integers(3, size=(len(X), 1)),
    "fill values": lambda X, rng: _with(X, (rng.integers(len(X), size=4), 0), 1e37),
    "wild rows": lambda X, rng: X * 10.0 ** rng.integers(-15, 15, (len(X), 1)),
    "near ties": lambda X, rng: np.sign(X) + 1e-7 * rng.normal(size=X.shape),
    "tiny": lambda X, rng: X * 2.0**-140,
}


def make_data(kind, n_rows, n_features, seed, dtype):
    X = blobs(n_rows, n_features, seed, np.float64)
    return KINDS[kind](X, np.random.default_rng(seed)).astype(dtype)


def width_for(screen):
    return 5 if screen.name.endswith(("narrow", "direct")) else 17 if screen.is_emulated else 40


@st.composite
def problems(draw, most_rows, widths):
    n_rows, seed = draw(st.integers(1, most_rows)), draw(st.integers(0, 2**31))
    kind, dtype = draw(st.sampled_from(list(KINDS))), draw(st.sampled_from(["f4", "f8"]))
    X = make_data(kind, n_rows, draw(widths), seed, dtype)
    rng = np.random.default_rng(seed)
    init = X[rng.integers(n_rows, size=draw(st.integers(1, n_rows)))]
    weights = {
        "none": None,
        "whole": _with(rng.integers(0, 4, n_rows), 0, 1),
        "wild": 10.0 ** rng.uniform(-20, 20, n_rows),
    }[draw(st.sampled_from(["none", "whole", "wild"]))]
    return {
        "X": X,
        "init": init,
        "weights": weights,
        "max_iter": draw(st.integers(1, 2 if most_rows < 100 else 12)),
        "tol": draw(st.sampled_from([0, 1e-4, 0.05])),
        "empty_cluster": draw(st.sampled_from(["relocate", "keep"])),
    }


METRICS = [
    {"metric": "cosine"},
    *({"metric": "minkowski", "p": p} for p in (1, 1.2, 1.5, 2, 3, 20)),
]


def grid(side, size, seed=0):
    true = 5.0 * np.indices((side, side)).reshape(2, -1).T
    return true.repeat(size, axis=0) + np.random.default_rng(seed).normal(
        size=(len(true) * size, 2)
    ), true


def thinned(n_rows, n_features, seed=0, dtype=np.float32):
    X = blobs(n_rows, n_features, seed, dtype)
    return np.where(np.abs(X) > 1.6, X, 0)


FILL = 9.96921e36


def _unaligned(X):
    return np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def _read_only(X):
    return np.lib.stride_tricks.as_strided(X, writeable=False)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "unaligned": _unaligned,
    "read-only": _read_only,
    "unmasked": np.ma.array,
}
