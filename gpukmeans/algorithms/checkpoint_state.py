"""The record of a search, from which a killed one resumes.

Of the finished runs only the best is kept. The run under way is its seeding and then a fixed
sequence of descents, each a call of Lloyd's algorithm. Run again, it takes the results of the
finished descents from the journal, and goes on from the last position within the unfinished one.

Each descent is stored with a hash of its input. A release whose search takes other steps notices
that, and goes on from the best centers that were reached.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpukmeans.algorithms.lloyd import Clustering, LloydState
from gpukmeans.execution.dataset import Dataset
from gpukmeans.numerics.types import Array


@dataclass(frozen=True)
class Descent:
    input_hash: str
    reached: Clustering | LloydState


@dataclass(frozen=True)
class Progress:
    """It is replaced as a whole, so Ctrl-C never finds it half changed."""

    n_finished: int = 0  # runs
    best: Clustering | None = None
    random_state: Any = None  # from `get_state`: before this run's seeding, or after it once done
    sample: "Progress | None" = None  # of the seeding's own fit, while that lasts
    seeds: Array | None = None
    descents: tuple[Descent, ...] = ()


class Diverged(Exception):
    """The journal's descents are not those that this search makes."""


@dataclass
class CheckpointState:
    """`save` is called after each step forward. Without it nothing is kept."""

    save: Callable[[Progress], None] | None = None
    progress: Progress = field(default_factory=Progress)
    _n_replayed: int = 0
    _takes_any_input: bool = False

    def begin(self, random_state: np.random.RandomState) -> None:
        if self.progress.random_state is not None:
            random_state.set_state(self.progress.random_state)
        elif self.save:
            self.progress = replace(self.progress, random_state=random_state.get_state())

    def of_sample(self) -> "CheckpointState":
        """Return the journal for a fit within the seeding."""
        save = (lambda progress: self._record(sample=progress)) if self.save else None
        return CheckpointState(save, self.progress.sample or Progress())

    def seed(
        self, data: Dataset, choose: Callable[[], Array], random_state: np.random.RandomState
    ) -> Array:
        if self.progress.seeds is not None:
            random_state.set_state(self.progress.random_state)
            return data.backend.put(self.progress.seeds)
        centers = choose()
        if self.save:
            seeds = data.backend.to_host(centers)
            self._record(seeds=seeds, sample=None, random_state=random_state.get_state())
        return centers

    def descend(
        self,
        data: Dataset,
        centers: Array,
        max_iter: int,
        iterate: Callable[[LloydState], Clustering],
    ) -> Clustering:
        if not self.save:
            return iterate(LloydState(centers))
        input_hash, index = _hash_of(data, centers, max_iter), self._n_replayed
        at: Clustering | LloydState = LloydState(centers)
        if stored := self.progress.descents[index : index + 1]:
            if stored[0].input_hash != input_hash and not self._takes_any_input:
                raise Diverged
            at = _moved(stored[0].reached, data.backend.put)
        if isinstance(at, LloydState):
            self._takes_any_input = False
            descents = *self.progress.descents[:index], Descent(input_hash, at)
            self.progress = replace(self.progress, descents=descents)
            at = iterate(at)
            self.reach(_moved(at, data.backend.to_host))
        self._n_replayed += 1
        return at

    def reach(self, at: Clustering | LloydState) -> None:
        """The descent under way has come so far."""
        if self.save:
            *finished, last = self.progress.descents
            self._record(descents=(*finished, replace(last, reached=at)))

    def check_replayed(self) -> None:
        """The run has made all its descents."""
        if self._n_replayed < len(self.progress.descents):
            raise Diverged

    def finish_run(
        self, data: Dataset, best: Clustering, random_state: np.random.RandomState
    ) -> None:
        """`best` is that of all runs so far."""
        if self.save:
            best, self._n_replayed = _moved(best, data.backend.to_host), 0
            self.progress = Progress(self.progress.n_finished + 1, best, random_state.get_state())
            self.save(self.progress)

    def best_finished(self, data: Dataset) -> Clustering | None:
        best = self.progress.best
        return None if best is None else _moved(best, data.backend.put)

    def keep_only_centers(self, data: Dataset) -> None:
        """Make the run's best centers the position of its first descent, whatever that asks for."""
        reached = [descent.reached for descent in self.progress.descents]
        ended = [each for each in reached if isinstance(each, Clustering)]
        positions = [each for each in reached if isinstance(each, LloydState)]
        if ended:
            least = min(reversed(ended), key=lambda run: run.inertia)
            positions.append(LloydState(least.centers, converged=least.converged))
        n_iter = sum(each.n_iter for each in reached)  # they still count towards max_iter
        data.restart()

        def inertia_at(at: LloydState) -> Any:
            data.assign(data.backend.put(at.centers))
            return data.inertia()

        start = replace(min(positions, key=inertia_at), n_iter=n_iter)
        self.progress = replace(self.progress, descents=(Descent("", start),))
        self._n_replayed, self._takes_any_input = 0, True

    def _record(self, **changes: Any) -> None:
        assert self.save
        self.progress = replace(self.progress, **changes)
        self.save(self.progress)


def _moved(state: Any, move: Callable[[Array], Array]) -> Any:
    """Return a `Clustering` or `LloydState` with its arrays on the host, or on the device."""
    if getattr(state, "last_means", None) is not None:
        state = replace(state, last_means=move(state.last_means))
    return replace(state, centers=move(state.centers))


def _hash_of(data: Dataset, centers: Array, max_iter: int) -> str:
    """The count and weight of the rows tell one sample from another."""
    values = (data.backend.to_host(centers) + 0.0).astype("<f8").tobytes()  # -0 is 0
    rest = f"{max_iter} {data.n_rows} {float(data.weights.total).hex()}"
    return hashlib.sha256(values + rest.encode()).hexdigest()[:16]
