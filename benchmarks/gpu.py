"""Race whole fits on one GPU against FlashLib, and cuML where it is installed.

The data is on the card before the clock starts. A library's time per iteration is its whole call
over the iterations it ran, so ours includes validation, the screening copy and the inertia.
`benchmarks.gpu_work` counts calls and instructions with no card.
Exits with 1 if we miss a target or give a wrong label.
"""

import argparse
import importlib.util
import itertools
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cupy
import torch

from benchmarks.report import print_header, print_row
from gpukmeans import KMeans

SHAPES = [
    (8_000, 128, 1024),
    (1_000_000, 64, 64),
    (200_000, 256, 256),
    (100_000, 512, 512),
    (10_000_000, 128, 20_000),
    (10_000_000, 256, 20_000),
]
REHEARSAL_SHAPES = [(300, 48, 20)]
HUGE_PRODUCTS = 1e12  # such fits get fewer iterations and no repeats
CHECKED_ROWS = 16_384
PLACE = "cuda" if torch.cuda.is_available() else "cpu"  # the CPU only in a rehearsal


class Contender(NamedTuple):
    fit: Callable[[Any, Any, int], int]  # returns the iterations run
    label: Callable[[Any, Any], Any]  # for given centers


def _our_fit(X: Any, start: Any, n_iter: int) -> int:
    return KMeans(len(start), init=start, max_iter=n_iter, tol=0, device="cuda").fit(X).n_iter_


def _our_labels(X: Any, centers: Any) -> Any:
    model = KMeans(len(centers), device="cuda")
    model.cluster_centers_ = centers.double().cpu().numpy()
    return model.predict(X)


def _flashlib(backend: str) -> Contender:
    def run(X: Any, start: Any, n_iter: int) -> Any:
        from flashlib import flash_kmeans

        # It overwrites the centers that it is given.
        options = {"max_iters": n_iter, "init_centroids": start.clone()[None], "backend": backend}
        return flash_kmeans(X, len(start), tol=0.0, **options)

    return Contender(lambda *args: run(*args)[2], lambda X, centers: run(X, centers, 1)[0])


def _cuml_model(X: Any, start: Any, n_iter: int) -> Any:
    from cuml.cluster import KMeans

    init = start.float().cpu().numpy()
    return KMeans(n_clusters=len(start), init=init, n_init=1, max_iter=n_iter, tol=1e-30).fit(X)


def _cuml_labels(X: Any, centers: Any) -> Any:
    model = _cuml_model(X, centers, 1)
    model.cluster_centers_ = centers.float().cpu().numpy()
    return torch.as_tensor(model.predict(X), device=PLACE)


def contenders() -> dict[str, Contender]:
    found = {"gpukmeans": Contender(_our_fit, _our_labels)}
    found["FlashLib"] = _flashlib("triton" if PLACE == "cuda" else "torch")
    if importlib.util.find_spec("cutlass"):
        found["FlashLib CuteDSL"] = _flashlib("cutedsl")
    if importlib.util.find_spec("cuml"):
        found["cuML"] = Contender(lambda *args: _cuml_model(*args).n_iter_, _cuml_labels)
    return found


def make_data(shape: tuple[int, int, int], kind: str, dtype: Any) -> tuple[Any, Any]:
    """Return Gaussian noise, or noise around k true centers, and k of the rows as a start."""
    n_rows, n_features, n_clusters = shape
    torch.manual_seed(0)
    X = torch.randn(n_rows, n_features, device=PLACE, dtype=dtype)
    if kind == "clustered":
        true_centers = torch.randn(n_clusters, n_features, device=PLACE, dtype=dtype)
        X += true_centers[torch.randint(n_clusters, (n_rows,), device=PLACE)]
    return X, X[:n_clusters].clone()


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """Return the least seconds, and the last result."""
    wait = torch.cuda.synchronize if PLACE == "cuda" else lambda: None
    seconds = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        result = work()
        wait()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def measure_limits() -> tuple[float, float]:
    """Return the card's bytes and float16 operations a second."""
    size = 8192 if PLACE == "cuda" else 64
    square = torch.randn(size, size, device=PLACE, dtype=torch.float16)
    block = square.repeat(8, 1)
    target = torch.empty_like(block)
    copying = timed(lambda: target.copy_(block), 5)[0]
    return 2 * block.nbytes / copying, 2 * size**3 / timed(lambda: square @ square, 5)[0]


def count_wrong(X: Any, centers: Any, labels: Any) -> int:
    """Count labels whose center is further than the nearest by more than float64 can explain."""
    rows, centers = X.double(), centers.double()
    scale = rows.square().sum(1, keepdim=True) + centers.square().sum(1)
    distances = scale - 2 * rows @ centers.T
    excess = distances - distances.min(1, keepdim=True).values - 1e-12 * scale
    return int((excess.gather(1, labels.long()[:, None]) > 0).sum())


def race(contender: Contender, X: Any, start: Any, n_iter: int, repeats: int) -> tuple[float, int]:
    """Return milliseconds per iteration, and the wrong labels among the first rows."""
    contender.fit(X, start, 1)  # compiles
    seconds, n_done = timed(partial(contender.fit, X, start, n_iter), repeats)
    # Means of a few rows each: as closely spaced as real centers are.
    centers = X[-3 * len(start) :].reshape(3, len(start), -1).float().mean(0).to(X.dtype)
    sample = X[:CHECKED_ROWS]
    return 1e3 * seconds / int(n_done), count_wrong(
        sample, centers, contender.label(sample, centers)
    )


def release_memory() -> None:
    """Neither library can use what the other's pool holds."""
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="one tiny shape, and no targets")
    rehearse = parser.parse_args().rehearse
    field, (bandwidth, operations) = contenders(), measure_limits()
    name = torch.cuda.get_device_name() if PLACE == "cuda" else "No GPU"
    print(f"{name}: {bandwidth / 1e12:.2f} TB/s, {operations / 1e12:.0f} TFLOP/s in float16")
    print(f"Milliseconds per iteration (wrong labels in {CHECKED_ROWS:,} rows)")
    header = ["n x d, k", "Data", "dtype", "Floor", *field, "Ratio", "Target"]
    print_header(*header)

    all_met = True
    for shape, kind, dtype in itertools.product(
        REHEARSAL_SHAPES if rehearse else SHAPES, ["noise", "clustered"], ["float16", "float32"]
    ):
        X, start = make_data(shape, kind, getattr(torch, dtype))
        n_products = X.numel() * len(start)
        is_huge = n_products > HUGE_PRODUCTS
        n_iter, repeats = (2, 1) if rehearse else (8, 1) if is_huge else (20, 3)
        results, cells = {}, []
        for name, contender in field.items():
            try:
                release_memory()
                results[name] = race(contender, X, start, n_iter, repeats)
                cells.append("{:.3f} ({})".format(*results[name]))
            except Exception as error:  # one library's failure must not hide the others' figures
                print(f"{name} failed: {error!r:.300}", file=sys.stderr)
                cells.append("failed")
        ours, n_wrong = results.pop("gpukmeans", (float("nan"), 1))
        ratio = min((peer for peer, _ in results.values()), default=float("nan")) / ours
        target = 1 if is_huge and kind == "noise" else 2
        all_met &= n_wrong == 0 and (rehearse or ratio >= target)
        floor = 1e3 * max(X.nbytes / bandwidth, 2 * n_products / operations)
        row = ["{:,} x {}, {:,}".format(*shape), kind, dtype, f"{floor:.3f}", *cells]
        print_row(*row, f"**{ratio:.2f}**", target)
        del X
        release_memory()
    print(f"\nTargets {'not judged' if rehearse else 'met' if all_met else 'MISSED'}.")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
