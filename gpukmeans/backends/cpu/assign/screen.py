"""What the screens have in common.

A screen scores centers in low precision, and rules out those that cannot be nearest even with the
worst rounding. Canonical distances decide among the rest; see docs/exactness.md.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from gpukmeans.backends.protocol import Footprint
from gpukmeans.numerics.chunks import round_up
from gpukmeans.numerics.types import HostArray


class Outcome(NamedTuple):
    has_given_up: bool = False  # int8 rules out so little that float32 will be faster
    are_near: bool = False  # every scored row lies within FAR in the frame, so none holds NaN


class Screen(Protocol):
    """A way to rule centers out, with its own layout for rows and for centers."""

    row_cost: float  # rough nanoseconds
    row_multiple: int

    def allocate(self, n_rows: int) -> Any:
        """Return what a first pass needs for the rows, with their `labels`."""

    def footprint(self, n_rows: int) -> Footprint:
        """Return the bytes of the rows' state in later passes, and of a screening copy."""

    def prepare_bounds(self, matrix: HostArray, rows: Any, padded: HostArray) -> Any:
        """Get ready for the second pass of a run, whose centers will stay near these."""

    def with_copy(self, rows: Any, has_copy: bool) -> Any:
        """Return the rows without a screening copy, or with room for one, which passes fill."""

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> Any:
        """With empty drifts, the rows' bounds are ignored and every row is scored."""

    def assign(self, matrix: HostArray, rows: Any, centers: Any, schedule: HostArray) -> Outcome:
        """Label the rows that this thread claims; see `scheduling.py`."""


class SlackRows(NamedTuple):
    labels: HostArray
    slack: HostArray  # a lower bound on how much further any other center is than the row's own


class RowScreen:
    """The part of a `Screen` that reads rows in place, and keeps one slack for each."""

    row_multiple = 1

    def allocate(self, n_rows: int) -> SlackRows:
        n_padded = round_up(n_rows, self.row_multiple)
        rows = SlackRows(np.empty(n_padded, np.int32), np.empty(n_padded, np.float32))
        rows.labels[n_rows:], rows.slack[n_rows:] = 0, 0
        return rows

    def footprint(self, n_rows: int) -> Footprint:
        return Footprint(8 * round_up(n_rows, self.row_multiple), 0)

    def prepare_bounds(self, matrix: HostArray, rows: SlackRows, padded: HostArray) -> SlackRows:
        return rows

    def with_copy(self, rows: SlackRows, has_copy: bool) -> SlackRows:
        return rows
