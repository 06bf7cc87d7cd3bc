"""What a checkpoint of each format holds, and how it is read."""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from msgspec import Meta
from msgspec.structs import asdict

from gpukmeans.algorithms.checkpoint_state import Descent, Progress
from gpukmeans.algorithms.lloyd import Clustering, LloydState
from gpukmeans.numerics.limbs import ALL_LIMBS, LIMB_BITS
from gpukmeans.persistence.archive import Archive
from gpukmeans.persistence.records import FORMATS
from gpukmeans.persistence.values import Count, mt19937, one_of, parse, record, require

MAX_HEX_DIGITS = ALL_LIMBS * LIMB_BITS // 4 + 2  # of an exact sum, with its "0x"
_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "Philox", "SFC64")}
_Hex: TypeAlias = Annotated[str, Meta(max_length=MAX_HEX_DIGITS)]
# As `RandomState.get_state` returns it: a dict for NumPy's newer generators.
_RandomState: TypeAlias = tuple[Literal["MT19937"], list[int], Count, int, float] | dict[str, Any]
_ITERATED = {"centers": np.ndarray, "n_iter": Count, "converged": bool}
# Only format 1 writes the tags.
_Seeded = record("Seeded", centers=np.ndarray, random_state=_RandomState)
_End = record("Clustering", **_ITERATED, inertia=Fraction)
_State = record("Position", **_ITERATED, last_means=np.ndarray | None, relocated_at=Fraction | None)
_Step: Any = _Seeded | _End | _State
_Descent: Any = record(input_hash=str, reached=one_of(end=_End, position=_State))
_Progress = record(
    n_finished=Count,
    best=_End | None,
    random_state=_RandomState | None,
    sample=dict | None,  # another _Progress
    seeds=np.ndarray | None,
    descents=list[_Descent],
)


def read_progress(
    archive: Archive, format: str, stored: Any, shape: tuple[int, int], limit: float
) -> Progress:
    """Kernels trust centers to be within `limit`, but for the rounding of a mean."""

    def decode(kind: type, value: Any) -> Any:
        if kind is Fraction:
            return _read_sum(value)
        centers = np.frombuffer(archive.take(f"{value['centers']}.float64"), "<f8").reshape(shape)
        require((np.abs(centers) <= 2 * limit).all(), f"magnitudes up to {limit:.3g}", centers)
        return centers.astype(np.float64)

    if format == FORMATS[0]:
        return _from_format_1(parse(stored, list[_Step], dec_hook=decode))
    found = parse(stored, _Progress, dec_hook=decode)
    best, seeds = found.best and _build(found.best), found.seeds
    state = None if found.random_state is None else _read_state(found.random_state)
    if (sample := found.sample) is not None:
        sample = read_progress(archive, format, sample, shape, limit)
    descents = tuple(
        Descent(each.input_hash, _build(each.reached.end or each.reached.position))
        for each in found.descents
    )
    return _checked(Progress(found.n_finished, best, state, sample, seeds, descents))


def _build(step: Any) -> Any:
    return (Clustering if isinstance(step, _End) else LloydState)(**asdict(step))


def _from_format_1(steps: list[Any]) -> Progress:
    """It lists the seeding and the descents of every run, without hashes of their inputs."""
    runs: list[tuple[Any, Any, list[Any]]] = []
    for step in steps:
        if isinstance(step, _Seeded):
            runs.append((_read_state(step.random_state), step.centers, []))
        else:
            runs[-1][2].append(_build(step))
    if not runs:
        return Progress()

    *finished, (state, seeds, reached) = runs
    results = []
    for *_, ended in finished:
        require(set(map(type, ended)) == {Clustering}, "a finished run", "an unfinished one")
        least = min(reversed(ended), key=lambda run: run.inertia)
        results.append(replace(least, n_iter=sum(run.n_iter for run in ended)))
    best = min(results, key=lambda run: run.inertia, default=None)
    descents = tuple(Descent("", each) for each in reached)
    return _checked(Progress(len(finished), best, state, None, seeds, descents))


def _checked(found: Progress) -> Progress:
    require((found.best is None) == (found.n_finished == 0), "a best run", found.n_finished)
    require(found.seeds is not None or not found.descents, "starting centers", None)
    require(found.random_state is not None or found.seeds is None, "a random state", None)
    earlier = [type(descent.reached) for descent in found.descents[:-1]]
    require(LloydState not in earlier, "finished descents", "an unfinished one")
    return found


def _read_sum(stored: Any) -> Fraction:
    above, below = (int(part, 16) for part in parse(stored["fraction"], tuple[_Hex, _Hex]))
    require(above >= 0 and below > 0, "a sum of distances", stored)
    require(above < below << 1024, "a sum within float64", stored)
    return Fraction(above, below)


def _read_state(stored: _RandomState) -> Any:
    if isinstance(stored, dict):
        _GENERATORS[stored["bit_generator"]]().state = stored  # NumPy checks it
        return stored
    _, key, position, has_spare, spare = stored
    return mt19937(np.array(key, np.uint32), position, spare if has_spare else None).get_state()
