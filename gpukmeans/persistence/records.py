"""The records of a checkpoint, as an uncompressed ZIP of JSON and raw centers."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from gpukmeans.algorithms.checkpoint_state import Descent, Progress
from gpukmeans.algorithms.lloyd import Clustering, LloydState
from gpukmeans.backends.protocol import Backend
from gpukmeans.numerics.limbs import ALL_LIMBS, LIMB_BITS
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.persistence.archive import Archive
from gpukmeans.persistence.atomic import replacing
from gpukmeans.persistence.forms import (
    FLAG,
    TEXT,
    Field,
    Form,
    Sizes,
    mapping,
    or_none,
    plain,
    record,
    require,
    sequence,
    twister,
    variants,
)

JOURNAL = "journal.json"
# Every release reads them all. A change of the search needs no new one; see `journal.py`.
FORMATS = ("gpukmeans checkpoint 1", "gpukmeans checkpoint 2")
MAX_HEX_DIGITS = ALL_LIMBS * LIMB_BITS // 4 + 2  # of an exact sum, with its "0x"


def write_progress(path: Path, identity: Any, progress: Progress, backend: Backend) -> None:
    arrays: list[HostArray] = []

    def write_centers(centers: Array) -> dict[str, int]:
        arrays.append(backend.to_host(centers))
        return {"centers": len(arrays) - 1}

    stored = _progress_form(Form(write_centers, NotImplemented)).write(progress)
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(JOURNAL, json.dumps([identity, stored], default=np.ndarray.tolist))
        for index, array in enumerate(arrays):
            archive.writestr(f"{index}.float64", array.astype("<f8").tobytes())


def read_progress(
    archive: Archive, format: str, stored: Any, shape: tuple[int, int], limit: float
) -> Progress:
    """Kernels trust centers to be within `limit`, but for the rounding of a mean."""

    def read_centers(place: Any, sizes: Sizes) -> HostArray:
        values = np.frombuffer(archive.take(f"{place['centers']}.float64"), "<f8").reshape(shape)
        require((np.abs(values) <= 2 * limit).all(), f"magnitudes up to {limit:.3g}", values)
        return values.astype(np.float64)

    centers = Form(NotImplemented, read_centers)
    if format == FORMATS[0]:
        return _from_format_1(stored, centers)
    progress: Progress = _progress_form(centers).read(stored, {})
    return progress


def _from_format_1(stored: Any, centers: Form) -> Progress:
    """It lists the seeding and the descents of every run, without hashes of their inputs."""
    forms = {
        "Seeded": mapping(centers=centers, random_state=_STATE),
        "Clustering": _clustering_form(centers),
        "Position": _position_form(centers),
    }
    runs: list[tuple[dict[str, Any], list[Any]]] = []
    for entry in map(dict, stored):
        step = forms[entry.pop("kind")].read(entry, {})
        if isinstance(step, dict):
            runs.append((step, []))
        else:
            runs[-1][1].append(step)
    if not runs:
        return Progress()

    *finished, (seeded, reached) = runs
    results = []
    for _, ended in finished:
        require(set(map(type, ended)) == {Clustering}, "a finished run", "an unfinished one")
        least = min(reversed(ended), key=lambda run: run.inertia)
        results.append(replace(least, n_iter=sum(run.n_iter for run in ended)))
    return _checked_progress(
        n_finished=len(finished),
        best=min(results, key=lambda run: run.inertia, default=None),
        random_state=seeded["random_state"],
        seeds=seeded["centers"],
        descents=tuple(Descent("", each) for each in reached),
    )


def _progress_form(centers: Form) -> Form:
    clustering = _clustering_form(centers)
    reached = variants(end=(Clustering, clustering), position=(LloydState, _position_form(centers)))
    nested = Form(lambda inner: form.write(inner), lambda stored, sizes: form.read(stored, sizes))
    form: Form = _record(
        _checked_progress,
        n_finished=_COUNT,
        best=or_none(clustering),
        random_state=or_none(_STATE),
        sample=or_none(nested),
        seeds=or_none(centers),
        descents=sequence(_record(Descent, input_hash=TEXT, reached=reached), build=tuple),
    )
    return form


def _clustering_form(centers: Form) -> Form:
    return _record(Clustering, centers=centers, n_iter=_COUNT, converged=FLAG, inertia=_SUM)


def _position_form(centers: Form) -> Form:
    return _record(
        LloydState,
        centers=centers,
        n_iter=_COUNT,
        converged=FLAG,
        last_means=or_none(centers),
        relocated_at=or_none(_SUM),
    )


def _record(build: Callable[..., Any], **forms: Form) -> Form:
    return record(build, {name: Field(name, form) for name, form in forms.items()})


def _checked_progress(**fields: Any) -> Progress:
    found = Progress(**fields)
    require((found.best is None) == (found.n_finished == 0), "a best run", found.n_finished)
    require(found.seeds is not None or not found.descents, "starting centers", None)
    require(found.random_state is not None or found.seeds is None, "a random state", None)
    earlier = [type(descent.reached) for descent in found.descents[:-1]]
    require(LloydState not in earlier, "finished descents", "a LloydState")
    return found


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
_COUNT = plain(int, lambda count: 0 <= count < 2**62, "a count")
_HEX = plain(str, lambda text: len(text) <= MAX_HEX_DIGITS, "the digits of a sum")
_SUM = Form(lambda value: {"fraction": [hex(value.numerator), hex(value.denominator)]}, _read_sum)
_STATE = Form(lambda state: state, _read_state)
