"""The records of a checkpoint, as an uncompressed ZIP of JSON and raw centers."""

import json
import zipfile
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from gpukmeans.algorithms.journal import Seeded
from gpukmeans.algorithms.lloyd import Clustering, Position
from gpukmeans.backends.limbs import ALL_LIMBS, LIMB_BITS
from gpukmeans.backends.protocol import Array, Backend, HostArray
from gpukmeans.data.atomic import replacing
from gpukmeans.estimators.saved.archive import MOST_DESCRIPTION_BYTES, Archive
from gpukmeans.estimators.saved.forms import (
    FLAG,
    Field,
    Form,
    Sizes,
    or_none,
    plain,
    record,
    require,
    twister,
)

JOURNAL = "journal.json"
MOST_HEX_DIGITS = ALL_LIMBS * LIMB_BITS // 4 + 2  # of an exact sum, with its "0x"


def write_records(path: Path, identity: Any, records: list[Any], backend: Backend) -> None:
    arrays: list[HostArray] = []

    def write_centers(centers: Array) -> dict[str, int]:
        arrays.append(backend.to_host(centers))
        return {"centers": len(arrays) - 1}

    forms = _forms(Form(write_centers, NotImplemented))
    kinds = [type(each).__name__ for each in records]
    stored = [
        {"kind": kind} | forms[kind].write(each) for kind, each in zip(kinds, records, strict=True)
    ]
    text = json.dumps([identity, stored], default=np.ndarray.tolist)
    if len(text) > MOST_DESCRIPTION_BYTES:  # it would be refused; the last one can still resume
        return
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(JOURNAL, text)
        for index, array in enumerate(arrays):
            archive.writestr(f"{index}.float64", array.astype("<f8").tobytes())


def read_records(archive: Archive, stored: Any, shape: tuple[int, int], limit: float) -> list[Any]:
    """Kernels trust centers to be within `limit`, but for the rounding of a mean."""

    def read_centers(place: Any, sizes: Sizes) -> HostArray:
        values = np.frombuffer(archive.take(f"{place['centers']}.float64"), "<f8").reshape(shape)
        require((np.abs(values) <= 2 * limit).all(), f"magnitudes up to {limit:.3g}", values)
        return values.astype(np.float64)

    forms = _forms(Form(NotImplemented, read_centers))
    records = [forms[each.pop("kind")].read(each, {}) for each in map(dict, stored)]
    require(Position not in map(type, records[:-1]), "finished steps", "a Position")
    return records


def _forms(centers: Form) -> dict[str, Form]:
    progress = {"centers": centers, "n_iter": _ITERATIONS, "converged": FLAG}
    kinds = {
        Seeded: {"centers": centers, "random_state": _STATE},
        Clustering: progress | {"inertia": _SUM},
        Position: progress | {"last_means": or_none(centers), "relocated_at": or_none(_SUM)},
    }
    return {
        kind.__name__: record(kind, {name: Field(name, form) for name, form in forms.items()})
        for kind, forms in kinds.items()
    }


def _read_sum(stored: Any, sizes: Sizes) -> Fraction:
    above, below = (int(_HEX.read(part, sizes), 16) for part in stored["fraction"])
    require(above >= 0 and below > 0, "a sum of distances", stored)
    value = Fraction(above, below)
    require(value < 2**1024, "a sum within float64", stored)
    return value


def _read_state(stored: Any, sizes: Sizes) -> Any:
    if isinstance(stored, dict):  # of a RandomState over one of NumPy's newer generators
        _GENERATORS[stored["bit_generator"]]().state = stored
        return stored
    name, key, position, has_gauss, gauss = stored
    require(name == "MT19937" and position >= 0, "a state of MT19937", stored)
    return twister(np.array(key, np.uint32), position, gauss if has_gauss else None).get_state()


_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "Philox", "SFC64")}
_ITERATIONS = plain(int, lambda count: 0 <= count < 2**62, "a count")
_HEX = plain(str, lambda text: len(text) <= MOST_HEX_DIGITS, "the digits of a sum")
_SUM = Form(lambda value: {"fraction": [hex(value.numerator), hex(value.denominator)]}, _read_sum)
_STATE = Form(lambda state: state, _read_state)
