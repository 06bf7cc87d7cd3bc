"""Damaged checkpoints, kills, full disks, and threads or caches that cannot be had."""

import errno
import json
import multiprocessing
import os
import pickle
import random
import signal
import threading
import time
import zipfile
from unittest import mock

import numpy as np
import pytest

from gpukmeans import KMeans
from gpukmeans.execution import planning
from gpukmeans.persistence import checkpoints
from gpukmeans.runtime import futures, threads
from tests.persistence.test_saving import ODD_VALUES, places, rewritten
from tests.saved import FOLDER
from tests.saved.checkpoints import CASES, rows
from tests.support.checks import assert_same_fit, blobs, plainly
from tests.support.fixtures import Counted, interrupted

X = blobs(60, 2, dtype=np.float64)


def model(path=None, **options):
    return KMeans(3, checkpoint=path, **{"n_init": 2, "random_state": 0, "refine": False} | options)


def fitted(path=None, **options):
    return plainly(lambda: model(path, **options).fit(X))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit"


@pytest.fixture
def members(path):
    """Those of a checkpoint with every kind of record."""
    assert plainly(lambda: interrupted(model(path), X, fitted(n_init=1).n_iter_ + 1))
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def is_refused(path):
    try:
        fitted(path)
    except ValueError as error:
        assert str(error).startswith(f"The checkpoint {path} is damaged")
        return True
    return False


def test_a_checkpoint_of_nonsense_is_refused_or_works(members, path):
    rng, n_refused = random.Random(0), 0
    for _ in range(200):
        document = json.loads(members["journal.json"])
        holder, key = rng.choice([at for at in places(document[1]) if len(at[0]) < 99])
        holder[key] = rng.choice(ODD_VALUES)
        n_refused += is_refused(rewritten(path, members | {"journal.json": json.dumps(document)}))
    assert n_refused > 150


@pytest.mark.parametrize("name", ["restarts", "refining"])
def test_a_checkpoint_of_format_1_and_of_nonsense_is_refused_or_works(name, path):
    with zipfile.ZipFile(FOLDER / "checkpoint-1" / f"{name}.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    rng, case = random.Random(0), CASES[name]
    for _ in range(40):
        document = json.loads(members["journal.json"])
        holder, key = rng.choice([at for at in places(document[1]) if len(at[0]) < 99])
        holder[key] = rng.choice(ODD_VALUES)
        rewritten(path, members | {"journal.json": json.dumps(document)})
        try:
            plainly(lambda: case.model(path).fit(rows(case.n_rows)))
        except ValueError as error:
            assert str(error).startswith(f"The checkpoint {path} is damaged")


def test_what_would_crash_or_hang_a_resumed_fit_is_refused(members, path):
    identity, progress = json.loads(members["journal.json"])
    name, key, _, *rest = progress["random_state"]
    for stored in (
        progress | {"seeds": progress["best"]["centers"]},  # each use of them would take memory
        progress | {"random_state": [name, key, 10**8, *rest]},
        progress | {"best": progress["best"] | {"inertia": {"fraction": ["7" * 9999, "5" * 9999]}}},
        progress | {"best": None, "n_finished": 2},
    ):
        changed = {"journal.json": json.dumps([identity, stored])}
        assert is_refused(rewritten(path, members | changed))
    assert is_refused(rewritten(path, members | {"0.float64": np.full(6, np.nan).tobytes()}))
    content = rewritten(path, members).read_bytes()
    path.write_bytes(content[:-3] + b"\x7f" + content[-2:])  # parts before the start of the file
    assert is_refused(path)


@pytest.mark.filterwarnings("ignore:get_state and legacy")
def test_a_checkpoint_keeps_another_kind_of_generator(path):
    def state():
        return {"random_state": np.random.RandomState(np.random.Philox(1))}

    assert plainly(lambda: interrupted(model(path, **state()), X, 1))
    assert_same_fit(fitted(path, **state()), fitted(**state()))


def test_a_full_disk_leaves_the_checkpoint_and_the_earlier_fit(members, path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier = model().fit(X[:9]).set_params(checkpoint=path)
    before = path.read_bytes(), pickle.dumps(earlier)
    monkeypatch.setattr(checkpoints.Checkpoint, "save", lambda *_: None)  # only the last write
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device: .*fit"):
        earlier.fit(X)
    assert (path.read_bytes(), pickle.dumps(earlier)) == before
    assert list(path.parent.iterdir()) == [path]


def fit_until_killed(path):
    """Die in the middle of the fifth write."""
    writes = iter(range(4))
    checkpoints.WRITING_SHARE = np.inf
    os.fsync = lambda _: next(writes, None) is None and os.kill(os.getpid(), signal.SIGKILL)
    fitted(path, n_init=1)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_killed_fit_resumes_to_the_same_bits(path):
    child = multiprocessing.get_context("spawn").Process(target=fit_until_killed, args=(path,))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    resumed, whole = fitted(path, n_init=1), fitted(n_init=1)
    assert_same_fit(resumed, whole)
    assert len(resumed.history_["iteration"]) < len(whole.history_["iteration"])


def test_the_caller_works_alone_if_no_thread_can_start(monkeypatch):
    monkeypatch.setattr(futures, "_pool", futures._Pool())
    monkeypatch.setattr(threading.Thread, "start", mock.Mock(side_effect=RuntimeError))
    assert sorted(threads.spread(lambda start, stop: start, 6, 2, n_threads=3)) == [0, 2, 4]
    rows = blobs(30, 3)
    model = KMeans(2, random_state=0).fit(rows)
    monkeypatch.setattr(planning, "PASS_BYTES", 1000)  # each chunk would be read ahead
    assert model.predict(Counted(rows)).tolist() == model.labels_.tolist()


def test_an_interrupt_ends_a_helpers_long_chunk():
    both, caller, finished = threading.Barrier(2), threading.current_thread(), []

    def work(start, stop):
        both.wait(60)
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        for _ in range(3000):
            threads.spread(lambda start, stop: time.sleep(0.01), 1, 1, n_threads=1)
        finished.append(start)

    with pytest.raises(KeyboardInterrupt):
        threads.spread(work, 2, 1, n_threads=2)
    assert not finished


def test_a_kernel_runs_though_its_cache_cannot_be_written(tmp_path, monkeypatch):
    import numba

    from gpukmeans.backends.cpu.jit.compiling import kernel

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder := tmp_path / "cache"))
    double = kernel(lambda x: 2 * x)
    folder.rename(tmp_path / "gone")
    folder.touch()  # unlike permissions, this stops the superuser too
    assert double(2) == 4
