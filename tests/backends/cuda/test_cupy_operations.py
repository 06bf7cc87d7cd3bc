"""Each CuPy operation that feeds a decision gives NumPy's bits, also on awkward values."""

import re

import cupy
import numpy as np
import pytest

from tests.support.checks import ROOT

pytestmark = pytest.mark.gpu

rng = np.random.default_rng(0)
EDGES = [0, 5e-324, 2.0**-1022, 1e-45, 1e-40, 0.5, 1.5, 2.5, 1 + 2.0**-40, 1, 2.0**53 + 2, 1e150]
FLOATS = np.r_[EDGES, np.ldexp(rng.random(88), rng.integers(-1070, 500, 88))]
SIGNED = rng.permutation(FLOATS) * np.resize([1, -1], 100)
TIED = 1 + rng.integers(3, size=(10, 10)) * 2.0**-45  # float32 cannot tell these apart
INTEGERS = rng.integers(-(2**55), 2**55, 100)
LABELS = rng.integers(7, size=100, dtype=np.int32)


def greatest_bits(xp, values, labels):
    found = xp.zeros(7, np.uint64)
    xp.maximum.at(found, labels, values.view(np.uint64))
    return found


# By name: a function of the array module and some arrays, and those arrays
OPERATIONS = {
    "arithmetic": (lambda xp, a, b: xp.stack([a + b, a - b, a * b, b / (a + 1)]), FLOATS, SIGNED),
    "mixed types": (
        lambda xp, i, a: i * 2.0**48 + (i > 0) * 0.5 + i / (i % 9 + 1) + i * a,
        INTEGERS,
        FLOATS,
    ),
    "bits": (lambda xp, i: (i >> 32) + (i & 0xFFFF) << 7 | i // 9, INTEGERS),
    "astype": (
        lambda xp, i: i.astype(np.float64).astype(np.int64) + (i / 7).astype(np.int64),
        INTEGERS,
    ),
    "float16": (lambda xp, h: h.astype(np.float64), np.float16([6e-8, 3e-5, 0.1, 65504])),
    "copies of float32": (lambda xp, f, i: f[::-1].copy()[i], np.float32(FLOATS[:7]), LABELS),
    "abs copysign": (lambda xp, a, b: xp.copysign(xp.abs(a), b), SIGNED[::-1], SIGNED),
    "sqrt": (lambda xp, a: xp.sqrt(a), FLOATS),
    "ceil rint trunc": (lambda xp, a: xp.stack([xp.ceil(a), xp.rint(a), xp.trunc(a)]), SIGNED),
    "frexp": (lambda xp, a: xp.frexp(a)[1], FLOATS),
    "ldexp": (
        lambda xp, a: xp.stack([xp.ldexp(a, np.int32(e)) for e in (-1080, -60, 500)]),
        SIGNED,
    ),
    "maximum minimum": (lambda xp, a, b: xp.maximum(a, b) - xp.minimum(a, 1e-310), FLOATS, SIGNED),
    "clip where": (
        lambda xp, a: xp.where(a > 0, xp.clip(a, -1e-310, 1 + 2.0**-50), np.inf),
        SIGNED,
    ),
    "max min": (lambda xp, t: t.max(axis=1) - t.min(axis=0) + t.max() - t.min(), TIED),
    "argmin": (lambda xp, t: t.argmin(axis=0) * 10 + t.argmin(axis=1) + 100 * t.argmin(), TIED),
    "sum cumsum": (lambda xp, i: i.cumsum() + i.reshape(10, 10).cumsum(axis=1).sum(), INTEGERS),
    "any": (lambda xp, a: a[:, None].any(axis=1), FLOATS),
    "bincount": (lambda xp, i, w: xp.bincount(i, w, 9), LABELS, (INTEGERS >> 9) * 1.0),
    "maximum.at": (greatest_bits, TIED.ravel(), LABELS),
    "searchsorted": (
        lambda xp, i: xp.searchsorted(i, i[::-1] - 1, side="right"),
        2**60 + np.sort(LABELS).astype(int),
    ),
    "argsort": (lambda xp, t: xp.argsort(t, axis=1, kind="stable"), TIED),
    "flatnonzero nonzero": (lambda xp, a: xp.flatnonzero(a) + xp.nonzero(a)[0], FLOATS),
}
# These only make or rearrange arrays.
WITHOUT_ARITHMETIC = {
    *("arange", "asarray", "ascontiguousarray", "asnumpy", "concatenate", "empty", "empty_like"),
    *("full", "ones", "stack", "zeros", "zeros_like", "RawModule", "get_default_memory_pool"),
    "from_dlpack",
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(name):
    compute, *arrays = OPERATIONS[name]
    found, wanted = compute(cupy, *map(cupy.asarray, arrays)).get(), compute(np, *arrays)
    assert (found.dtype, found.tobytes()) == (wanted.dtype, wanted.tobytes())


def test_the_table_has_every_function_that_the_source_calls():
    source = "".join(path.read_text() for path in (ROOT / "gpukmeans").rglob("*.py"))
    called = set(re.findall(r"\b(?:xp|cupy)\.(\w+(?:\.at)?)\(", source))
    assert called - WITHOUT_ARITHMETIC - set(" ".join(OPERATIONS).split()) == set()
