"""The benchmark's data, built from public sources on first use and kept under .cache/."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.shapes import distinct_rows

CACHE = Path(__file__).parent.parent / ".cache" / "workloads"
# The photographs that scikit-image ships in its wheel.
PHOTOGRAPHS = (
    "astronaut brick camera chelsea coffee coins grass gravel hubble_deep_field "
    "immunohistochemistry moon retina rocket"
)


@dataclass(frozen=True)
class Workload:
    name: str
    n_clusters: int
    build: Callable[[], np.ndarray]

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows as float32, and starting centers: distinct rows drawn at random."""
        path = CACHE / f"{self.name}.npy"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            np.save(path, np.ascontiguousarray(self.build(), np.float32))
        X = np.load(path)
        return X, distinct_rows(X, self.n_clusters)


def _grey_photographs() -> list[np.ndarray]:
    from skimage import color, data, util

    images = [getattr(data, name)() for name in PHOTOGRAPHS.split()]
    return [color.rgb2gray(i) if i.ndim == 3 else util.img_as_float(i) for i in images]


def _some_rows(parts: list[np.ndarray], count: int) -> np.ndarray:
    rows = np.concatenate([part.astype(np.float32) for part in parts])
    return rows[np.random.default_rng(0).choice(len(rows), count, replace=False)]


def _pixels() -> np.ndarray:
    from skimage import data

    return data.retina().reshape(-1, 3)


def _patches() -> np.ndarray:
    from skimage.util import view_as_windows

    windows = [view_as_windows(image, 4, step=2) for image in _grey_photographs()]
    return _some_rows([window.reshape(-1, 16) for window in windows], 1_000_000)


def _daisy() -> np.ndarray:
    from skimage.feature import daisy

    shape = {"step": 4, "radius": 12, "rings": 3, "histograms": 5, "orientations": 8}
    return _some_rows([daisy(i, **shape).reshape(-1, 128) for i in _grey_photographs()], 300_000)


def _token_embeddings(model: str, tensor: str, count: int) -> np.ndarray:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as weights:
        return weights.get_tensor(tensor)[:count]


_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("pixels", 64, _pixels),
        Workload("patches", 32, _patches),
        Workload("noise", 256, lambda: np.random.default_rng(0).standard_normal((300_000, 64))),
        Workload("daisy", 1024, _daisy),
        Workload(
            "minilm",
            1024,
            lambda: _token_embeddings(_MINILM, "embeddings.word_embeddings.weight", 100_000),
        ),
        Workload(
            "gpt2", 512, lambda: _token_embeddings("openai-community/gpt2", "wte.weight", 50_000)
        ),
    ]
}
