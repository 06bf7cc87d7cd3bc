"""Writing a checkpoint, as an uncompressed ZIP of JSON and raw centers.

`checkpoint_schema.py` says what it holds, and reads it.
"""

import json
import zipfile
from fractions import Fraction
from pathlib import Path
from typing import Any

from gpukmeans.algorithms.checkpoint_state import Descent, Progress
from gpukmeans.algorithms.lloyd import Clustering, LloydState
from gpukmeans.backends.protocol import Backend
from gpukmeans.persistence.atomic import replacing

JOURNAL = "journal.json"
# Every release reads them all. A change of the search needs no new one; see `checkpoint_state.py`.
FORMATS = ("gpukmeans checkpoint 1", "gpukmeans checkpoint 2")
_KEYS: dict[type, tuple[str, ...]] = {
    Progress: ("n_finished", "best", "random_state", "sample", "seeds", "descents"),
    Clustering: ("centers", "n_iter", "converged", "inertia"),
    LloydState: ("centers", "n_iter", "converged", "last_means", "relocated_at"),
}


def write_progress(path: Path, identity: Any, progress: Progress, backend: Backend) -> None:
    centers: list[bytes] = []

    def stored(value: Any, key: str = "") -> Any:
        if value is not None and key in ("centers", "last_means", "seeds"):
            centers.append(backend.to_host(value).astype("<f8").tobytes())
            return {"centers": len(centers) - 1}
        match value:
            case Progress() | Clustering() | LloydState():
                return {key: stored(getattr(value, key), key) for key in _KEYS[type(value)]}
            case Descent(input_hash, reached):
                kind = "end" if isinstance(reached, Clustering) else "position"
                return {"input_hash": input_hash, "reached": {kind: stored(reached)}}
            case Fraction():
                return {"fraction": [hex(value.numerator), hex(value.denominator)]}
        return list(map(stored, value)) if key == "descents" else value

    text = json.dumps([identity, stored(progress)], default=lambda array: array.tolist())
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(JOURNAL, text)
        for index, content in enumerate(centers):
            archive.writestr(f"{index}.float64", content)
