"""The fixture that runs commands."""

import pytest

from gpukmeans.backends import selection
from gpukmeans.backends.array_backend import ArrayBackend
from tests.support.shell import Shell


def plain_backend(device, *job, select=selection.select_backend):
    """The bits are the same, and no kernels are compiled."""
    return ArrayBackend() if device in ("auto", "cpu") else select(device, *job)


@pytest.fixture
def shell(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(selection, "select_backend", plain_backend)
    return Shell(capsys)
