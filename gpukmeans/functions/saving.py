"""Fitted estimators to files and back, with no pickle."""

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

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
from gpukmeans.persistence.forms import COUNT, Sizes, choice, read_fields, write_fields
from gpukmeans.persistence.schema import FORMAT, LAYOUTS, VERSION

MAX_BYTES = 1 << 33
ZIP_SIGNATURE = b"PK\x03\x04"


def save(model: Any, path: str | os.PathLike[str], *, labels: bool = True) -> None:
    """Write a fitted estimator to a file, whose bytes do not depend on the device.

    If this raises, a file that was at `path` is untouched. With `labels=False` the file leaves out
    `labels_`, and so does not grow with the rows. Dask's lazy labels are always left out.
    """
    name = {layout.estimator: name for name, layout in LAYOUTS.items()}.get(type(model))
    if name is None:
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"model must be one of gpukmeans' {', '.join(LAYOUTS)}; got {kind}.")
    check_is_fitted(model)
    state = dict(vars(model))
    if not labels or is_dask(state.get("labels_")):
        state.pop("labels_", None)
    with explained(f"This {name} cannot be saved", ValueError, TypeError):
        document = {
            "format": FORMAT,
            "version": VERSION,
            "estimator": name,
            "parameters": write_fields(LAYOUTS[name].parameters, state),
            "fitted": write_fields(LAYOUTS[name].fitted, state),
        }
        _restore(document)  # better to fail now than when the file is needed
        with replacing(path) as draft:
            write_archive(draft, document)


def load(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> Any:
    """Return the estimator that `save` wrote. Nothing in the file is run.

    Raises ValueError if the file is damaged, is no saved model, is of a newer format, or is larger
    than `max_bytes`.
    """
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
            return _restore(archive.attach_arrays(document))


def _restore(document: dict[str, Any]) -> Any:
    sizes: Sizes = {}
    COUNT.read(document.get("version"), sizes)
    layout = LAYOUTS[choice(*LAYOUTS).read(document.get("estimator"), sizes)]
    model = layout.estimator(**read_fields(layout.parameters, document.get("parameters"), sizes))
    model._validate_params()
    for attribute, value in read_fields(layout.fitted, document.get("fitted"), sizes).items():
        setattr(model, attribute, value)
    if hasattr(model, "device"):
        model.device_ = "cpu"
    layout.finish(model, sizes)
    return model
