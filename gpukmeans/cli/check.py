"""`gpukmeans check`: what is installed, which kernels are chosen, and whether all devices agree."""

import platform
import re
from collections.abc import Iterator
from importlib import metadata

import numpy as np

from gpukmeans.backends import selection
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.backends.cpu.loading import kernel_backend
from gpukmeans.backends.cuda import discovery, tiles
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.backends.protocol import Backend
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.execution.dataset import Dataset
from gpukmeans.inputs.datasets import Loaded
from gpukmeans.inputs.missing import CompleteRows
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import DeviceError

PACKAGES = re.compile(r"gpukmeans|numpy|scikit-learn|numba|triton|cupy.*", re.IGNORECASE)
# Rows, columns, clusters and dtype: few columns, rows that stay in place, and rows that stream.
# The second is large enough for batched seeding and momentum.
PROBLEMS = [(1500, 3, 12, "uint8"), (4500, 48, 40, "float32"), (150, 300, 6, "float64")]


def check(require_gpu: bool) -> int:
    """Return 0 if every device gives the bits of plain NumPy."""
    from gpukmeans.backends.cpu.jit import target

    installed = [each for each in metadata.distributions() if PACKAGES.fullmatch(each.name or "")]
    versions = {each.name: each.version for each in installed}
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(", ".join(f"{name} {version}" for name, version in sorted(versions.items())))

    n_threads = selection.default_threads()
    bytes_by = f"int8 by {target.BYTE_DOT.name}" if target.BYTE_DOT else "no int8"
    cpu = kernel_backend(n_threads)
    kernels = f"{n_threads} threads; Numba kernels with {target.LANES} lanes, {bytes_by}"
    print(f"\ncpu: {kernels if cpu else 'plain NumPy, because Numba is turned off'}")
    wanted = [_fit(ArrayBackend(), X, k) for X, k in _problems()]
    all_agree = _agrees(cpu or ArrayBackend(), wanted)

    try:
        n_cards = discovery.count_cards()
    except DeviceError as error:
        print(f"\nNo GPU: {error}")
        n_cards = 0
    for number in range(n_cards):
        backend = open_backend(number)
        card, driver = backend.card, discovery.import_cupy().cuda.runtime.driverGetVersion()
        print(
            f"\n{backend.device}: {card.name}, compute capability {card.capability / 10}, "
            f"driver for CUDA {driver // 1000}.{driver % 1000 // 10}"
        )
        reason = discovery.why_not_triton(card)
        tuned = f"Triton kernels with the tiles for {tiles.kind_of(card)} cards"
        print(f"  cuBLAS screen, because {reason}" if reason else f"  {tuned}")
        all_agree &= _agrees(backend, wanted)
        if card in discovery.faults:
            print(f"  FAILED: those fits used cuBLAS, because {discovery.faults[card]}")
            all_agree = False

    passed = all_agree and (n_cards > 0 or not require_gpu)
    print(f"\n{'OK' if passed else 'FAILED'}: checked the CPU and {n_cards} GPU(s).")
    return 0 if passed else 1


def _problems() -> Iterator[tuple[HostArray, int]]:
    """Yield overlapping groups of unequal size, so that refinement has work to do."""
    rng = np.random.default_rng(0)
    for n_rows, n_features, n_clusters, dtype in PROBLEMS:
        groups = (rng.random(n_rows) ** 2 * 1.5 * n_clusters).astype(int)
        X = rng.uniform(0, 150, (2 * n_clusters, n_features))[groups]
        yield (X + rng.uniform(0, 100, X.shape)).astype(dtype), n_clusters


def _fit(backend: Backend, X: HostArray, n_clusters: int) -> tuple[object, ...]:
    """Make a default fit on this very backend."""
    model = KMeans(n_clusters, random_state=0)
    with backend.active():
        data = Dataset.whole(backend, X, None)
        model._fit_loaded(X, Loaded(data, None, np.inf, backend.device), CompleteRows(X))
    return model.labels_.tolist(), model.cluster_centers_.tolist(), model.inertia_, model.n_iter_


def _agrees(backend: Backend, wanted: list[tuple[object, ...]]) -> bool:
    verdicts = []
    for (X, n_clusters), answer in zip(_problems(), wanted, strict=True):
        try:
            verdict = "identical" if _fit(backend, X, n_clusters) == answer else "DIFFERENT"
        except Exception as error:  # a broken installation can raise anything
            verdict = f"FAILED: {error}"
        print(f"  {len(X)} x {X.shape[1]} {X.dtype}, k={n_clusters}: {verdict}", flush=True)
        verdicts.append(verdict)
    return set(verdicts) == {"identical"}
