"""The forms of stored values. Each turns a value into plain data, and checks it on its return."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpukmeans.inputs import tensors
from gpukmeans.numerics.types import HostArray

# Lengths by name, such as "clusters". The first value that has one sets it for the whole file.
Sizes: TypeAlias = dict[str, int]
NOT_FINITE = ("nan", "inf", "-inf")  # JSON has no numbers for these
TWISTER_WORDS = 624


class Form(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any, Sizes], Any]


class Field(NamedTuple):
    attribute: str
    form: Form
    is_optional: bool = False


Fields: TypeAlias = Mapping[str, Field]  # by their names in the file


def require(condition: object, wanted: str, found: object) -> None:
    if not condition:
        shown = f"{found.dtype}{found.shape}" if isinstance(found, np.ndarray) else repr(found)
        raise ValueError(f"expected {wanted}, got {shown:.80}")


def write_fields(fields: Fields, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` goes by attribute. What is absent is left for `read_fields` to miss."""
    stored = {}
    for name, field in fields.items():
        if field.attribute in values:
            with _within(name):
                stored[name] = field.form.write(values[field.attribute])
    return stored


def read_fields(fields: Fields, stored: Any, sizes: Sizes) -> dict[str, Any]:
    """Return the values by attribute."""
    require(isinstance(stored, dict), "named entries", stored)
    require(stored.keys() <= fields.keys(), "no other entry", sorted(stored.keys() - fields.keys()))
    values = {}
    for name, field in fields.items():
        if name in stored:
            with _within(name):
                values[field.attribute] = field.form.read(stored[name], sizes)
        elif not field.is_optional:
            raise ValueError(f"{name} is missing")
    return values


def record(build: Callable[..., Any], fields: Fields, parts: Callable[[Any], Any] = vars) -> Form:
    """An object, which `parts` takes apart into the keyword arguments of `build`."""
    return Form(
        lambda value: write_fields(fields, parts(value)),
        lambda stored, sizes: build(**read_fields(fields, stored, sizes)),
    )


def mapping(**forms: Form) -> Form:
    return record(dict, {name: Field(name, form) for name, form in forms.items()}, dict)


def variants(**kinds: tuple[type, Form]) -> Form:
    """A value of one of several types, stored as {kind: value}."""

    def write(value: Any) -> dict[str, Any]:
        return {
            name: form.write(value) for name, (kind, form) in kinds.items() if type(value) is kind
        }

    def read(stored: Any, sizes: Sizes) -> Any:
        require(isinstance(stored, dict) and len(stored) == 1, "one named entry", stored)
        ((name, value),) = stored.items()
        return kinds[choice(*kinds).read(name, sizes)][1].read(value, sizes)

    return Form(write, read)


def sequence(form: Form, length: str | None = None, build: Callable[[Any], Any] = list) -> Form:
    def read(stored: Any, sizes: Sizes) -> Any:
        require(isinstance(stored, list), "a list", stored)
        _agree(sizes, length, len(stored))
        return build([form.read(each, sizes) for each in stored])

    return Form(lambda values: list(map(form.write, values)), read)


def plain(kind: type, is_valid: Callable[[Any], bool] = lambda _: True, wanted: str = "") -> Form:
    def read(stored: Any, sizes: Sizes) -> Any:
        require(type(stored) is kind and is_valid(stored), wanted or kind.__name__, stored)
        return stored

    return Form(kind, read)


def size(name: str) -> Form:
    return Form(int, lambda stored, sizes: _agree(sizes, name, COUNT.read(stored, sizes)))


def choice(*words: str) -> Form:
    return plain(str, words.__contains__, f"one of {', '.join(words)}")


def or_none(form: Form) -> Form:
    return Form(
        lambda value: None if value is None else form.write(value),
        lambda stored, sizes: None if stored is None else form.read(stored, sizes),
    )


def array(dtypes: str, *axes: str | None, finite: bool = True) -> Form:
    """`dtypes` lists codes such as "f4 f8". An axis is the name of its length, or None for any."""

    def read(stored: Any, sizes: Sizes) -> Any:
        is_array = isinstance(stored, np.ndarray) and stored.dtype.str[1:] in dtypes.split()
        require(is_array and stored.ndim == len(axes), f"{len(axes)} axes of {dtypes}", stored)
        for axis, length in zip(axes, stored.shape, strict=True):
            _agree(sizes, axis, length)
        require(not finite or np.isfinite(stored).all(), "finite values", stored)
        return stored

    return Form(on_host, read)


def on_host(values: Any) -> HostArray:
    return np.asarray(tensors.to_host(values))


def _write_number(value: float) -> float | str:
    return float(value) if math.isfinite(value) else str(float(value))


def _read_number(stored: Any, sizes: Sizes) -> float:
    require(
        type(stored) is float or (type(stored) is str and stored in NOT_FINITE), "a number", stored
    )
    return float(stored)


def _write_scalar(value: Any) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"number": _write_number(value)}
    if isinstance(value, date):
        return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
    if isinstance(value, tuple):
        return {"tuple": list(map(_write_scalar, value))}
    require(
        value is None or isinstance(value, str | int | float), "text, a number or a date", value
    )
    return value


def _read_scalar(stored: Any, sizes: Sizes) -> Any:
    match stored:
        case None | str() | int() | float():
            return stored
        case {"number": number}:
            return _read_number(number, sizes)
        case {"datetime": str(text)}:
            return datetime.fromisoformat(text)
        case {"date": str(text)}:
            return date.fromisoformat(text)
        case {"tuple": list(parts)}:
            return tuple(_read_scalar(part, sizes) for part in parts)
    require(False, "text, a number or a date", stored)


def _generator_parts(generator: np.random.RandomState) -> dict[str, Any]:
    state = generator.get_state(legacy=False)
    require(state["bit_generator"] == "MT19937", "MT19937", state["bit_generator"])
    return {**state["state"], "gauss": state["gauss"] if state["has_gauss"] else None}


def twister(key: HostArray, pos: int, gauss: float | None) -> np.random.RandomState:
    # NumPy would read past the end of the key, or draw nothing but zeros.
    require(len(key) == TWISTER_WORDS >= pos and key[1:].any(), "a state of MT19937", key)
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", key, pos, int(gauss is not None), gauss or 0.0))
    return generator


def _agree(sizes: Sizes, name: str | None, length: int) -> int:
    if name is not None:
        require(length > 0, f"some {name}", length)
        require(sizes.setdefault(name, length) == length, f"{sizes[name]} {name}", length)
    return length


@contextmanager
def _within(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


TEXT, FLAG = plain(str), plain(bool)
COUNT = plain(int, lambda count: count >= 0, "a count")
NUMBER = Form(_write_number, _read_number)
SCALAR = Form(_write_scalar, _read_scalar)  # a column's name, a category or a simple parameter
GENERATOR = record(
    twister,
    {
        "key": Field("key", array("u4", None)),
        "position": Field("pos", COUNT),
        "spare_normal": Field("gauss", or_none(NUMBER)),
    },
    _generator_parts,
)
