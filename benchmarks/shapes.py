"""Generated rows of any size, for the sweep."""

import numpy as np

N_BLOBS = 50


def gaussian(n_rows: int, n_features: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal((n_rows, n_features))


def uniform(n_rows: int, n_features: int) -> np.ndarray:
    return np.random.default_rng(1).random((n_rows, n_features))


def blobs(n_rows: int, n_features: int) -> np.ndarray:
    rng = np.random.default_rng(2)
    centers = 2 * rng.standard_normal((N_BLOBS, n_features))
    return gaussian(n_rows, n_features) + centers[rng.integers(N_BLOBS, size=n_rows)]


def spectrum(n_rows: int, n_features: int) -> np.ndarray:
    """Like embeddings: the variance falls off from one main axis to the next."""
    mixing = np.random.default_rng(3).standard_normal((n_features, n_features))
    return blobs(n_rows, n_features) @ (mixing / np.sqrt(np.arange(1, n_features + 1))[:, None])


def skewed(n_rows: int, n_features: int) -> np.ndarray:
    """Like histograms of gradients: positive, and mostly small."""
    return np.maximum(spectrum(n_rows, n_features), 0) ** 1.5


def counts(n_rows: int, n_features: int) -> np.ndarray:
    return np.rint(3 * np.abs(blobs(n_rows, n_features)))


def loud(n_rows: int, n_features: int) -> np.ndarray:
    return gaussian(n_rows, n_features) * np.r_[1000, np.ones(n_features - 1)]


def photograph(n_rows: int, n_features: int) -> np.ndarray:
    from skimage import data

    return data.astronaut().reshape(-1, n_features)[:n_rows]


def distinct_rows(X: np.ndarray, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    drawn = np.unique(X[rng.choice(len(X), min(4 * count, len(X)), replace=False)], axis=0)
    return rng.permutation(drawn)[:count]
