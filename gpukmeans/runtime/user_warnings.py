"""Warnings that point at the caller's line, however deep in the package they arise."""

import inspect
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import Message

INNER_PACKAGES = ("gpukmeans", "sklearn")  # scikit-learn wraps the public methods


def warn(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in INNER_PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_few_clusters(sizes: HostArray) -> None:
    if (n_used := np.count_nonzero(sizes)) < len(sizes):
        template = (
            f"Number of distinct clusters ({n_used}) found smaller than n_clusters "
            f"({len(sizes)}). $data may have too few distinct rows."
        )
        warn(Message(template), ConvergenceWarning)
