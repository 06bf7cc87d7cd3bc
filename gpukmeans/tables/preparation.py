"""A table made ready for its first fit, in which different categories lie at distance 1."""

from typing import Any

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.columns import NominalColumn
from gpukmeans.tables.encoding import Encoder, Scale, encode, one_hot_table
from gpukmeans.tables.frames import Table
from gpukmeans.tables.inference import Survey


class Prepared:
    """Needs no estimator, so the command line makes it while those are being imported."""

    def __init__(
        self, table: Table, found: Survey, weights: HostArray | None, p: float, standardize: bool
    ) -> None:
        self.table, self.found, self.weights = table, found, weights
        self.encoders: list[Encoder] = [
            one_hot_table(column, p)
            if isinstance(column, NominalColumn)
            else Scale.of(values, weights, standardize)
            for column, values in zip(found.columns, found.values, strict=True)
        ]
        # Standardized numbers lose nothing of note in float32, which halves the memory.
        self.dtype: Any = np.float32 if standardize else np.float64
        self._one_hot: HostArray | None = None

    def one_hot(self, n_threads: int) -> HostArray:
        """Return the encoded rows, which are kept until others take their place."""
        if self._one_hot is None:
            self._one_hot = self.encoded(self.encoders, n_threads)
        return self._one_hot

    def encoded(self, encoders: list[Encoder], n_threads: int) -> HostArray:
        self._one_hot = None
        return encode(encoders, self.found.values, self.dtype, n_threads)
