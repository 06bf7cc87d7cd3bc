"""A search that records its progress, so that a killed one can resume.

Of the finished runs only the best is kept. The run under way is its seeding and then a fixed
sequence of descents, each a call of Lloyd's algorithm. Run again, it takes the results of the
finished descents from the record, and goes on from the last state within the unfinished one.

Each descent is stored with a hash of its input. A release whose search takes other steps notices
that, and goes on from the best centers that were reached.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from numpy.random import RandomState

from gpukmeans.algorithms.callbacks import Callback
from gpukmeans.algorithms.lloyd import Clustering, LloydState
from gpukmeans.algorithms.search import BY_INERTIA, BY_RESULT, Run, Search, seed_by_distance
from gpukmeans.backends.protocol import Update
from gpukmeans.execution.assignment import Assignment, NearestCenter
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


@dataclass
class CheckpointState:
    """`save` is called after each step forward."""

    save: Callable[[Progress], None]
    progress: Progress = field(default_factory=Progress)

    def record(self, **changes: Any) -> None:
        self.progress = replace(self.progress, **changes)
        self.save(self.progress)

    def reach(self, at: Clustering | LloydState) -> None:
        """Record how far the descent under way has come."""
        *finished, last = self.progress.descents
        self.record(descents=(*finished, replace(last, reached=at)))

    def seed(self, data: Dataset, choose: Callable[[], Array], rng: RandomState) -> Array:
        if self.progress.seeds is not None:
            rng.set_state(self.progress.random_state)
            return data.backend.put(self.progress.seeds)
        centers = choose()
        self.record(seeds=data.backend.to_host(centers), sample=None, random_state=rng.get_state())
        return centers

    def of_sample(self) -> "CheckpointState":
        """Return the state of a fit within the seeding."""
        inner = self.progress.sample or Progress()
        return CheckpointState(lambda progress: self.record(sample=progress), inner)


@dataclass(frozen=True, kw_only=True)
class ResumableSearch(Search):
    state: CheckpointState

    def best_run(self, data: Dataset, rng: RandomState, callback: Callback) -> Run:
        state, best = self.state, None
        if state.progress.random_state is None:
            state.progress = replace(state.progress, random_state=rng.get_state())
        rng.set_state(state.progress.random_state)
        if state.progress.best:
            best = Run(self, data, callback)
            best.result = _moved(state.progress.best, data.backend.put)
        for n_finished in range(state.progress.n_finished + 1, self.n_runs + 1):
            run = ResumableRun(self, data, callback).complete(rng)
            best = min(best or run, run, key=BY_RESULT)
            if run.is_stopped:
                break
            result = _moved(best.result, data.backend.to_host)
            state.progress = Progress(n_finished, result, rng.get_state())
            state.save(state.progress)
        assert best is not None
        return best


class _Diverged(Exception):
    """The recorded descents are not those that this search makes."""


class ResumableRun(Run):
    def __init__(self, search: ResumableSearch, data: Dataset, callback: Callback) -> None:
        super().__init__(search, data, callback)
        self.state, self._n_replayed, self._takes_any_input = search.state, 0, False

    def complete(self, rng: RandomState) -> Run:
        try:
            return super().complete(rng)
        except _Diverged:
            self._keep_only_centers()
            return self.complete(rng)

    def seed(self, rng: RandomState) -> Array:
        seed = self.search.seed
        if seed is seed_by_distance:  # its fit of a sample can take long too
            seed = partial(seed, new_search=partial(ResumableSearch, state=self.state.of_sample()))
        choose = partial(seed, self.data, self.search.n_clusters, rng)
        return self.state.seed(self.data, choose, rng)

    def iterate(self, state: LloydState, max_iter: int, **options: Any) -> Clustering:
        backend, descents, index = self.data.backend, self.state.progress.descents, self._n_replayed
        input_hash = _hash_of(self.data, state.centers, max_iter)
        at: Clustering | LloydState = state
        if index < len(descents):
            if descents[index].input_hash != input_hash and not self._takes_any_input:
                raise _Diverged
            at = _moved(descents[index].reached, backend.put)
        if isinstance(at, LloydState):
            self._takes_any_input = False
            descents = *descents[:index], Descent(input_hash, at)
            self.state.progress = replace(self.state.progress, descents=descents)
            at = super().iterate(at, max_iter, **options)
            self.state.reach(_moved(at, backend.to_host))
        self._n_replayed += 1
        return at

    def on_iteration(self, assignment: Assignment, step: Update, state: LloydState) -> None:
        self.state.reach(state)
        super().on_iteration(assignment, step, state)

    def end(self, result: Clustering) -> None:
        if not self.is_stopped and self._n_replayed < len(self.state.progress.descents):
            raise _Diverged
        super().end(result)

    def _keep_only_centers(self) -> None:
        """Make the run's best centers the state of its first descent, whatever that asks for."""
        reached = [descent.reached for descent in self.state.progress.descents]
        ended = [each for each in reached if isinstance(each, Clustering)]
        states = [each for each in reached if isinstance(each, LloydState)]
        if ended:
            least = min(reversed(ended), key=BY_INERTIA)
            states.append(LloydState(least.centers, converged=least.converged))
        assign, put = NearestCenter(self.data), self.data.backend.put
        start = min(states, key=lambda state: assign(put(state.centers)).inertia)
        start = replace(start, n_iter=sum(each.n_iter for each in reached))  # they count still
        self.state.progress = replace(self.state.progress, descents=(Descent("", start),))
        self.assign, self._n_replayed, self._takes_any_input = NearestCenter(self.data), 0, True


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
