"""The package's errors, and messages that another front end can put in its own terms."""

from collections.abc import Hashable
from string import Template
from typing import Any, Self

# How a Python caller knows the input and the column options. The command line has other names.
PYTHON_TERMS = {
    "data": "X",
    "of_data": " of X",
    "matrix": "Input X",
    "categorical": "`categorical`",
    "numeric": "`numeric`",
    "missing_advice": ' KMeans(nan_policy="omit") leaves such rows out, and MixedKMeans compares '
    "them on the values that they have.",
    "point": "decimal='.'",
    "comma": "decimal=','",
    "dayfirst": "dayfirst=True",
    "monthfirst": "dayfirst=False",
}


class Message(str):
    """Text that keeps its `string.Template` and fields. User data belongs in the fields."""

    template: str
    fields: dict[str, Any]

    def __new__(cls, template: str, **fields: Any) -> Self:
        values = PYTHON_TERMS | fields | {"column": repr(fields.get("column"))}
        message = super().__new__(cls, Template(template).safe_substitute(values))
        message.template, message.fields = template, fields
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, Any]]:
        return (self.template,), self.fields


class _StructuredError(Exception):
    """Has the `column`, `row` and `parameter` that its message names, or None for each."""

    def __init__(self, template: str, **fields: Any) -> None:
        # Unpickling passes the finished message.
        message = template if isinstance(template, Message) else Message(template, **fields)
        super().__init__(message)
        self.column: Hashable = message.fields.get("column")
        self.row: int | None = message.fields.get("row")
        self.parameter: str | None = message.fields.get("parameter")


class InputError(_StructuredError, ValueError):
    """The data or a parameter has a value that cannot be used."""


class InputTypeError(_StructuredError, TypeError):
    """A cell has a type that cannot be used."""


class AmbiguousColumnWarning(_StructuredError, UserWarning):
    """A column's type was guessed, and the guess may be wrong."""


class UnparsableValueWarning(AmbiguousColumnWarning):
    """A column looks like numbers or times, but some value is neither, so it is read as text."""


class DriftWarning(_StructuredError, UserWarning):
    """A later table holds values that are unlike those of the fit."""


class DeviceError(RuntimeError):
    """The device cannot be used. The message says why; see docs/gpu.md#choosing-a-device."""

    __module__ = "gpukmeans"


class DeviceMemoryError(DeviceError, MemoryError):
    """The job does not fit on the GPU."""


class KernelError(DeviceError):
    """Kernels could not be compiled, or got a known answer wrong."""
