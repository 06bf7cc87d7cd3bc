"""Going over from our kernels to CuPy's array operations and cuBLAS.

They keep the same state and give the same bits, so a fit just goes on.
"""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from gpukmeans.backends import ops
from gpukmeans.backends.cuda.cupy_backend import CupyBackend
from gpukmeans.backends.cuda.discovery import ADVICE, faults
from gpukmeans.runtime.errors import KernelError

Method = TypeVar("Method", bound=Callable[..., Any])


def or_array_operations(method: Method) -> Method:
    """Fall back on what `CupyBackend` does. Ours must raise before it changes anything."""
    operation = ops.OPERATIONS.get(method.__name__)
    plain = operation.generic if operation else getattr(CupyBackend, method.__name__)

    @wraps(method)
    def guarded(self: CupyBackend, *arguments: Any, **options: Any) -> Any:
        error = None
        if not (faults and self.has_failed):
            try:
                return method(self, *arguments, **options)
            except KernelError as caught:
                error = caught
        give_up_kernels(self, error)
        return plain(self, *arguments, **options)

    return cast(Method, guarded)


def give_up_kernels(backend: CupyBackend, error: KernelError | None) -> None:
    """Stop using them on this card for the rest of the process. Raise if cuBLAS fails too."""
    if error and backend.is_on_trial:
        raise error
    reason = f"the tuned kernels failed: {error}"
    is_news = faults.setdefault(backend.card, reason) is reason
    if backend.job is not None:
        CupyBackend(backend.card).accept(backend.job, checks_now=True)
    if is_news:
        warnings.warn(
            f"On {backend.card.name} {reason}. Using cuBLAS, which is slower and gives the same "
            f"result. {ADVICE}",
            RuntimeWarning,
            stacklevel=3,
        )
