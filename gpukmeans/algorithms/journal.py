"""The record of a search, from which a killed one resumes.

A search is a fixed sequence of steps. Run again, it takes the results of the finished steps from
the journal, and goes on from the last position within the unfinished one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpukmeans.algorithms.lloyd import Clustering, Position
from gpukmeans.backends.protocol import Array, Backend


@dataclass(frozen=True)
class Seeded:
    centers: Array
    random_state: Any  # as `get_state` left it afterwards


@dataclass
class Journal:
    """`save` is called after each change. Without it nothing is kept."""

    backend: Backend
    save: Callable[["Journal"], None] | None = None
    steps: list[Seeded | Clustering] = field(default_factory=list)
    position: Position | None = None
    n_replayed: int = 0

    def seed(self, choose: Callable[[], Array], random_state: np.random.RandomState) -> Array:
        if isinstance(step := self._replay(), Seeded):
            random_state.set_state(step.random_state)
            return step.centers
        centers = choose()
        if self.save:
            self._append(Seeded(centers, random_state.get_state()))
        return centers

    def descend(self, centers: Array, iterate: Callable[[Position], Clustering]) -> Clustering:
        if isinstance(step := self._replay(), Clustering):
            return step
        at, put = self.position, self.backend.put
        if at is not None:
            last_means = None if at.last_means is None else put(at.last_means)
            at = replace(at, centers=put(at.centers), last_means=last_means)
        run = iterate(at or Position(centers))
        self._append(run)
        return run

    def reach(self, at: Position) -> None:
        if self.save:
            self.position = at
            self.save(self)

    def _replay(self) -> Seeded | Clustering | None:
        if self.n_replayed == len(self.steps):
            return None
        step = self.steps[self.n_replayed]
        self.n_replayed += 1
        return replace(step, centers=self.backend.put(step.centers))

    def _append(self, step: Seeded | Clustering) -> None:
        if self.save:
            self.steps.append(replace(step, centers=self.backend.to_host(step.centers)))
            self.n_replayed, self.position = len(self.steps), None
            self.save(self)
