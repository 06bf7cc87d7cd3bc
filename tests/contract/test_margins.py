"""Under the worst rounding the margins are enough, and not much less would be.

Each problem is one row and two centers. Center 0 is nearer, but the errors all favor center 1,
by most of what the margins allow. With the margins cut, the label must come out wrong: that shows
that these tests can fail.
"""

import numpy as np
import pytest

from gpukmeans.backends import ops
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.numerics import frame
from gpukmeans.numerics.frame import Frame
from gpukmeans.numerics.metrics import minkowski
from tests.support import oracle

D = 512
SIZE = 32.0


def misleading_rounding(error, level):
    """All values round to whole numbers, each error in line with the point that it multiplies.

    The last columns are exact. They pin a byte's step to 1, and take back most of center 0's lead.
    """
    signs = np.resize([1.0, -1.0], D - 4)
    push = np.floor(np.sqrt(0.9 * error * SIZE * len(signs)))
    row = np.r_[SIZE * signs + error, push, push, level, 0]
    center = np.r_[SIZE + error * signs, -push, -push, 0, level]
    other = np.r_[-center[:-1], level]
    assert oracle.assign(row[None], np.array([center, other]))[0] == [0]
    return row[None], np.array([center, other])


def gpu_label(X, centers, screen, cut, errors=(0, 0)):
    """`errors` are added to the two centers' scores."""
    from gpukmeans.backends.cuda import assigner

    backend = open_backend(None)
    identity = Frame(np.zeros(X.shape[1]), 1.0, 2.0**-48)
    with backend.active():
        screened = assigner.ScreenedRows(backend, backend.put(X), 2, identity, screen)
        score = screened.score.run

        def spoil_and_score(stream):
            screened.center_measures[0, :2] += backend.put(np.float32(errors))
            for measures in (screened.row_measures, screened.center_measures) * cut:
                measures[0] += measures[1] / 4  # half the margin: the lower score moves up
                measures[1] /= 2
            score(stream)

        screened.score.run = spoil_and_score
        return int(screened.assign(None, backend.put(centers))[0])


@pytest.mark.gpu
@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("kind", ["int8", "float16"])
def test_rounding_of_the_gpu_copies(kind, cut):
    problem = misleading_rounding(SIZE / (128 if kind == "int8" else 4096), level=127)
    assert gpu_label(*problem, kind, cut) == int(cut)


@pytest.mark.gpu
@pytest.mark.parametrize("cut", [False, True])
def test_truncation_in_the_tensor_cores(cut):
    """Each term loses up to 2^-23 of the sum of magnitudes twice: on aligning, and on adding."""
    X = np.r_[np.full(D - 1, 1.0), 0][None]
    centers = np.repeat(X, 2, axis=0)
    centers[1, -1] = 2.0**-6
    loss = 2 * D * 2.0**-23 * (D - 1)  # of a product, which a score has twice
    assert gpu_label(X, centers, "float32", cut, (2 * loss, -2 * loss)) == int(cut)


def cpu_labels(X, centers, as_bytes, cut):
    """`cut` divides the bounds on each pair's error."""
    from gpukmeans.backends.cpu.assign import assigner
    from gpukmeans.backends.cpu.assign.blocked import block_screen, encoding

    identity = Frame(np.zeros(X.shape[1]), 1.0, 2.0**-48)
    screen = block_screen.BlockScreen(X.shape[1], len(centers), identity, as_bytes)
    encoded, rows = screen.encode_centers(centers, assigner.NO_DRIFTS), screen.allocate(len(X))
    encoded.lines[:, screen.form.n_words + np.array([encoding.ERROR, encoding.LENGTH])] /= cut
    assert not assigner._run(screen, X, rows, encoded, n_threads=1).has_given_up
    return rows.labels.tolist()


@pytest.mark.parametrize("cut", [1, 2])
@pytest.mark.parametrize("screen", ["cpu-int8"], indirect=True)
def test_rounding_of_the_cpu_bytes(screen, cut):
    from gpukmeans.backends.cpu.assign.blocked.encoding import LEVELS

    assert cpu_labels(*misleading_rounding(SIZE / 128, LEVELS), True, cut) == [cut > 1]


@pytest.mark.parametrize("cut", [1, 8])
def test_long_sums_on_the_cpu(cut):
    """After one large product, every small one is rounded: center 0's down, and the other's up."""
    row, unit = np.r_[1.0, np.full(4095, 2.0**-10)], 2.0**-23
    centers = np.array([np.r_[1.0, np.full(4095, step * unit * 2**10)] for step in (0.49, 0.51)])
    centers[1, -1] = np.sqrt(1500 * unit)  # costs more than its larger products truly gain
    row[-1] = 0
    assert oracle.assign(row[None], centers)[0] == [0]
    assert cpu_labels(row[None], centers, False, cut) == [cut > 1]


@pytest.mark.parametrize("n_features", [1, 127, 128, 4096])
def test_float32_margins_on_the_cpu_are_those_of_the_proof(n_features):
    """It allows for twice the worst rounding and more, so no label would show a halved one."""
    from gpukmeans.backends.cpu.assign.blocked import encoding

    form, u = encoding.Format.of(n_features, as_bytes=False), 2.0**-24
    identity = Frame(np.zeros(4096), 1.0, 2.0**-48)
    line = encoding.encode_centers(np.eye(1, 4096), n_features, identity, form)[0, form.n_words :]
    n_summed = encoding.RUN if form.is_measured else n_features
    assert line[encoding.NORM] <= 1 - (4 * n_summed + 64) * u
    assert not form.is_measured or line[encoding.ERROR] >= 2 * n_features * u


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("screen", ["cpu-narrow", "cpu-float32", "cublas"], indirect=True)
def test_float32_rounding(screen, cut, monkeypatch):
    """Rows on the border between two close centers, far from the middle of the data."""
    if cut:
        monkeypatch.setattr(frame, "UNIT_ROUNDOFF", 0.0)
    rng = np.random.default_rng(0)
    centers = np.r_[np.zeros((3, 8)), rng.normal(size=(2, 8)) + 300]
    X = centers[3:].mean(axis=0) + 1e-4 * rng.normal(size=(500, 8))
    backend = screen()
    with backend.active():
        labels = backend.to_host(ops.nearest(backend, ops.load(backend, X), backend.put(centers)))
    assert np.array_equal(labels, oracle.assign(X, centers)[0]) != cut


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize("engine", ["triton"], indirect=True)
def test_float32_powers(engine, p):
    """Rows whose two distances differ by less than float32 can tell, far from the middle."""
    rng = np.random.default_rng(0)
    centers = np.r_[np.zeros((3, 5)), rng.normal(size=(2, 5)) + 300]
    X = centers[3:].mean(axis=0) + 1e-6 * rng.normal(size=(40, 5))
    wanted = (np.abs(X[:, None] - centers) ** p).sum(axis=2).argmin(axis=1)
    backend = engine()
    with backend.active():
        labels = ops.nearest(backend, ops.load(backend, X, minkowski(p)), backend.put(centers))
        assert backend.to_host(labels).tolist() == wanted.tolist()
