"""The types of value that saved models and checkpoints are made of."""

import math
from datetime import date, datetime
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import numpy as np

from gpukmeans.numerics.types import HostArray

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
Number: TypeAlias = float | Literal["nan", "inf", "-inf"]  # JSON has no numbers for these
MT19937_WORDS = 624


def record(tag: str | None = None, /, **fields: Any) -> Any:
    """Return the type of a JSON object with exactly these keys, and perhaps a tag under "kind"."""
    listed: Any = [(key, *f) if type(f) is tuple else (key, f) for key, f in fields.items()]
    options: Any = {"tag_field": "kind", "tag": tag} if tag else {}
    return msgspec.defstruct("Record", listed, kw_only=True, forbid_unknown_fields=True, **options)


def one_of(**kinds: Any) -> Any:
    """Return the type of a JSON object with just one of these keys."""

    def check(found: Any) -> None:
        require(sum(getattr(found, key) is not None for key in kinds) == 1, "one entry", found)

    base = record(**{key: (kind, None) for key, kind in kinds.items()})
    return msgspec.defstruct("OneOf", [], bases=(base,), namespace={"__post_init__": check})


def parse(stored: Any, kind: Any, **options: Any) -> Any:
    try:
        return msgspec.convert(stored, kind, **options)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    except (IndexError, AttributeError):  # msgspec takes a NumPy array for a mapping
        raise ValueError("expected named entries, got an array") from None


def require(condition: object, wanted: str, found: object, entry: str = "") -> None:
    if not condition:
        shown = f"{found.dtype}{found.shape}" if isinstance(found, np.ndarray) else repr(found)
        raise ValueError(f"{entry}{': ' if entry else ''}expected {wanted}, got {shown:.80}")


def check_array(
    entry: str, array: HostArray, dtypes: str, *shape: int | None, finite: bool = True
) -> tuple[int, ...]:
    """Return the shape. `dtypes` lists codes such as "f4 f8", and None stands for any length."""
    is_valid = array.dtype.str[1:] in dtypes.split() and array.ndim == len(shape)
    require(is_valid, f"{len(shape)} axes of {dtypes}", array, entry)
    for length, wanted in zip(array.shape, shape, strict=True):
        require(wanted in (None, length), f"an axis of length {wanted}", array, entry)
    require(not finite or np.isfinite(array).all(), "finite values", array, entry)
    return array.shape


def write_number(value: float) -> float | str:
    return float(value) if math.isfinite(value) else str(float(value))


def write_scalar(value: Any) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"number": write_number(value)}
    if isinstance(value, date):
        return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
    if isinstance(value, tuple):
        return {"tuple": list(map(write_scalar, value))}
    require(isinstance(value, str | int | float | None), "text, a number or a date", value)
    return value


def read_scalar(stored: Any) -> Any:
    match stored:
        case None | str() | int() | float():
            return stored
        case {"number": str("nan" | "inf" | "-inf" as text)}:
            return float(text)
        case {"datetime": str(text)}:
            return datetime.fromisoformat(text)
        case {"date": str(text)}:
            return date.fromisoformat(text)
        case {"tuple": list(parts)}:
            return tuple(map(read_scalar, parts))
    require(False, "text, a number or a date", stored)


def mt19937(key: HostArray, position: int, spare: Number | None) -> np.random.RandomState:
    check_array("key", key, "u4", MT19937_WORDS)
    # NumPy would read past the end of the key, or draw nothing but zeros.
    require(position <= MT19937_WORDS and key[1:].any(), "a state of MT19937", key)
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", key, position, int(spare is not None), float(spare or 0)))
    return generator
