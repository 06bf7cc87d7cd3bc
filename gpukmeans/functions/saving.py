"""Fitted estimators to files and back, with no pickle.

The schema is imported on first use, so that a fit does not need msgspec.
"""

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.minibatch import MiniBatchKMeans
from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.estimators.vdm import VDMEncoder
from gpukmeans.inputs.sources import is_dask
from gpukmeans.persistence.archive import (
    DESCRIPTION,
    SIGNS_OF_DAMAGE,
    Archive,
    ArchiveFile,
    explained,
    write_archive,
)
from gpukmeans.persistence.atomic import replacing

ESTIMATORS = {each.__name__: each for each in (KMeans, MiniBatchKMeans, MixedKMeans, VDMEncoder)}
MAX_BYTES = 1 << 33
ZIP_SIGNATURE = b"PK\x03\x04"


def save(model: Any, path: str | os.PathLike[str], *, labels: bool = True) -> None:
    """Write a fitted `model` to `path`, without pickle; see docs/saved-models.md.

    If this raises, a file that was there is untouched. With `labels` false the file leaves out
    `labels_`, and so does not grow with the rows. Dask's lazy labels are always left out.
    """
    from gpukmeans.persistence.models import from_document, to_document

    name = type(model).__name__
    if ESTIMATORS.get(name) is not type(model):
        kind = f"{type(model).__module__}.{name}"
        raise TypeError(f"model must be one of gpukmeans' {', '.join(ESTIMATORS)}; got {kind}.")
    check_is_fitted(model)
    state = model.get_params() | vars(model)  # an older pickle lacks the newer parameters
    if not labels or is_dask(state.get("labels_")):
        state.pop("labels_", None)
    with explained(f"This {name} cannot be saved", ValueError, TypeError):
        document = to_document(name, state)
        from_document(document, ESTIMATORS)  # better to fail now than when the file is needed
        with replacing(path) as draft:
            write_archive(draft, document)


def load(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> Any:
    """Return the estimator that `save` wrote to `path`. Nothing in the file is run.

    Raises ValueError if the file is damaged, is no saved model, is of a newer format, or is larger
    than `max_bytes`.
    """
    from gpukmeans.persistence.models import from_document
    from gpukmeans.persistence.schema import FORMAT, VERSION

    with ArchiveFile(path) as file:
        n_bytes = file.n_bytes
        foreign = ValueError(f"{path} is not a saved gpukmeans model.")
        if file.read(len(ZIP_SIGNATURE)) != ZIP_SIGNATURE:
            raise foreign
        if n_bytes > max_bytes:
            raise ValueError(f"{path} has {n_bytes:,} bytes; the limit is max_bytes={max_bytes:_}.")

        with explained(f"{path} is damaged", *SIGNS_OF_DAMAGE):
            archive = Archive(file)
            document = archive.description(DESCRIPTION) if DESCRIPTION in archive else None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise foreign
        version = document.get("version")
        if isinstance(version, int) and version > VERSION:
            raise ValueError(
                f"{path} is of format version {version!s:.20}, and this gpukmeans reads up to "
                f"version {VERSION}. Upgrade gpukmeans."
            )
        with explained(f"{path} is damaged", *SIGNS_OF_DAMAGE):
            return from_document(archive.attach_arrays(document), ESTIMATORS)
