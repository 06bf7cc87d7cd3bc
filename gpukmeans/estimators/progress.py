"""Progress of a fit: printing for `verbose`, and scikit-learn's callbacks."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpukmeans.algorithms.callbacks import Callback, Iteration
from gpukmeans.algorithms.lloyd import Clustering
from gpukmeans.numerics.types import Array

REDRAW_SECONDS = 0.1

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # scikit-learn has them from 1.9 on

    class CallbackSupportMixin: ...  # type: ignore[no-redef]

    def with_callbacks(method: Any) -> Any:
        return method


__all__ = ["CallbackSupportMixin", "fit_callback", "with_callbacks"]


class Log(Callback):
    """A line for each event, as scikit-learn prints them."""

    wants_inertia = True

    def begin(self, stage: str) -> None:
        if stage != "seeding":
            print("Initialization complete" if stage == "iterating" else "Refining")

    def step(self, iteration: Iteration, centers: Array) -> bool:
        number, inertia, rows_moved, _ = iteration
        print(f"Iteration {number}, inertia {inertia}. {rows_moved} rows moved.")
        return False

    def end(self, run: Clustering) -> None:
        print(_outcome(run))


class LiveLine(Callback):
    """One line that is redrawn, in a terminal or a notebook."""

    wants_inertia = True

    def __init__(self) -> None:
        self.stream = sys.stdout if _in_notebook() else sys.stderr
        self.width, self.next_draw = 0, 0.0

    def begin(self, stage: str) -> None:
        self.stage = stage.capitalize()
        self._draw(self.stage)

    def step(self, iteration: Iteration, centers: Array) -> bool:
        if time.monotonic() >= self.next_draw:
            number, inertia, rows_moved, _ = iteration
            figures = f"iteration {number}, inertia {inertia:.7g}, {rows_moved:,} rows moved"
            self._draw(f"{self.stage}: {figures}")
            self.next_draw = time.monotonic() + REDRAW_SECONDS
        return False

    def end(self, run: Clustering) -> None:
        self._draw(_outcome(run), end="\n")

    def _draw(self, text: str, end: str = "") -> None:
        print(f"\r{text:{self.width}}", end=end, file=self.stream, flush=True)
        self.width = 0 if end else len(text)


class _SklearnCallbacks(Callback):
    """Reports each iteration to scikit-learn's callbacks, and forwards all events to `other`."""

    def __init__(
        self, other: Callback, context: Any, kwargs: dict[str, Any], fitted: Callable[[Array], Any]
    ) -> None:
        self.other, self.context, self.kwargs, self.fitted = other, context, kwargs, fitted
        self.wants_inertia = other.wants_inertia

    def begin(self, stage: str) -> None:
        self.other.begin(stage)

    def step(self, iteration: Iteration, centers: Array) -> bool:
        self.other.step(iteration, centers)
        task = self.context.subcontext(task_name="iteration").call_on_fit_task_begin(**self.kwargs)
        attributes = self.fitted(centers)
        return bool(task.call_on_fit_task_end(**self.kwargs, reconstruction_attributes=attributes))

    def end(self, run: Clustering) -> None:
        self.other.end(run)


@contextmanager
def fit_callback(
    estimator: Any, X: Any, sample_weight: Any, fitted: Any, log: Callback | None = None
) -> Iterator[Callback]:
    """Yield the fit's callback. `fitted` maps centers to the attributes that `predict` needs."""
    is_live = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    callback = log or ((LiveLine() if is_live else Log()) if estimator.verbose else Callback())
    if not getattr(estimator, "_skl_callbacks", None):
        yield callback
        return
    metadata = None if sample_weight is None else {"sample_weight": sample_weight}
    kwargs = {"estimator": estimator, "X": X, "y": None, "metadata": metadata}
    context = estimator._init_callback_context(max_subtasks=None).call_on_fit_task_begin(**kwargs)
    yield _SklearnCallbacks(callback, context, kwargs, fitted)
    context.call_on_fit_task_end(**kwargs, reconstruction_attributes={})


def _in_notebook() -> bool:
    return type(sys.stdout).__module__.startswith("ipykernel")


def _outcome(run: Clustering) -> str:
    outcome = "Converged" if run.converged else "Stopped"
    return f"{outcome} at iteration {run.n_iter - 1}, inertia {float(run.inertia)}."
