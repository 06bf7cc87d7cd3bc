"""Saved models: what comes back, what is refused, and what a failure leaves behind."""

import errno
import io
import json
import os
import pickle
import random
import re
import stat
import struct
import zipfile
from datetime import date, datetime

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn import cluster
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

import gpukmeans
from gpukmeans import KMeans, MixedKMeans, VDMEncoder
from gpukmeans.estimators.minibatch import MiniBatchKMeans
from gpukmeans.functions.saving import load, save
from gpukmeans.persistence import archive
from gpukmeans.persistence.atomic import replacing
from gpukmeans.persistence.schema import LAYOUTS, VERSION
from tests.saved import FOLDER, MATRIX, TABLE, answers, fitted_models
from tests.support.checks import assert_same_fit, blobs, plainly

KEPT = sorted(FOLDER.glob("version-*/*.gkm"))
OF_THE_MACHINE = {"device", "n_threads", "verbose", "max_memory", "checkpoint"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gkm"


@pytest.fixture(scope="module")
def models():
    return plainly(fitted_models)


def reloaded(model, path):
    save(model, path)
    return load(path)


def members_of(name):
    with zipfile.ZipFile(FOLDER / f"version-{VERSION}" / f"{name}.gkm") as source:
        return {member: source.read(member) for member in source.namelist()}


def rewritten(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as target:
        for member, content in members.items():
            target.writestr(member, content)
    return path


def as_npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def short_name(kept):
    return f"{kept.parent.name}-{kept.stem}"


@pytest.mark.parametrize("kept", KEPT, ids=short_name)
def test_a_kept_file_opens_whole(kept):
    wanted = json.loads(kept.with_suffix(".json").read_text())
    found = plainly(lambda: answers(load(kept)))
    assert {name: found.get(name) for name in wanted} == wanted


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_format_changes_only_with_its_version(name, path):
    kept = FOLDER / f"version-{VERSION}" / f"{name}.gkm"
    save(load(kept), path)
    assert path.read_bytes() == kept.read_bytes()


@pytest.mark.parametrize("name", LAYOUTS)
def test_nothing_of_an_estimator_is_forgotten(name, models, path):
    model = models[name]
    again = reloaded(model, path)
    assert model.get_params().keys() - OF_THE_MACHINE == LAYOUTS[name].parameters.keys()
    assert vars(again).keys() == vars(model).keys()
    assert plainly(lambda: answers(again) == answers(model))


def test_every_estimator_has_a_layout():
    public = vars(gpukmeans).items()
    estimators = {n for n, v in public if isinstance(v, type) and issubclass(v, BaseEstimator)}
    assert estimators <= LAYOUTS.keys()


def test_the_bytes_are_the_same_on_every_device(engine, tmp_path):
    X = blobs(40, 2)
    model = KMeans(2, init=X[:2], max_iter=2)
    save(plainly(lambda: clone(model).fit(X)), tmp_path / "plain")
    save(model.set_params(device="cuda:0", n_threads=3).fit(X), tmp_path / "engine")
    assert (tmp_path / "engine").read_bytes() == (tmp_path / "plain").read_bytes()
    again = load(tmp_path / "engine")
    assert (again.device, again.n_threads, again.device_) == ("auto", None, "cpu")


@settings(max_examples=20)
@given(
    st.integers(0, 99),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([("euclidean", 2), ("manhattan", 1), ("cosine", 2), ("minkowski", 3)]),
)
def test_kmeans_comes_back_with_the_same_bits(tmp_path_factory, seed, dtype, distance):
    X, (metric, p) = blobs(20, 3, seed, dtype), distance
    model = KMeans(np.int64(seed % 4 + 1), init="random", n_init=1, max_iter=2, metric=metric, p=p)
    plainly(lambda: model.set_params(random_state=seed).fit(X))
    again = reloaded(model.set_params(metric="euclidean"), tmp_path_factory.mktemp("m") / "m")
    assert_same_fit(again, model)
    assert again.labels_.dtype == model.labels_.dtype and again.get_params() == model.get_params()
    assert plainly(lambda: again.score(X)) == -model.inertia_


WORDS = st.text(st.characters(categories=["L", "P", "S", "Cs"]), min_size=1, max_size=4)
NAMES = (
    WORDS
    | st.integers(-9, 9)
    | st.dates(date(2000, 1, 1), date(2030, 1, 1))
    | st.tuples(WORDS, WORDS)
)


@settings(max_examples=30)
@given(
    st.lists(NAMES, min_size=2, max_size=2, unique=True),
    st.lists(
        WORDS | st.integers() | st.floats() | st.booleans() | st.none(), min_size=4, max_size=4
    ),
)
def test_any_names_and_categories_come_back(tmp_path_factory, names, cells):
    columns = pd.Index(names, dtype=object, tupleize_cols=False)
    X = pd.DataFrame(np.array([cells, cells[::-1]], object).T, columns=columns, dtype=object)
    encoder = VDMEncoder(categorical="all").fit(X, [True, False, False, True])
    again = reloaded(encoder, tmp_path_factory.mktemp("m") / "m")
    assert repr(again.categories_) == repr(encoder.categories_)
    assert_array_equal(again.transform(X), encoder.transform(X))
    assert_array_equal(again.classes_, encoder.classes_, strict=True)


def test_tables_of_other_kinds(path):
    numbers = MATRIX.to_numpy()
    by_month = pd.DataFrame(numbers, columns=pd.to_datetime([datetime(2024, 1, 1), "2024-02-01"]))
    for X in (numbers, pl.from_pandas(MATRIX), by_month):
        model = MixedKMeans(3, n_init=1, numeric=np.array([True, True]), random_state=0)
        again = reloaded(model.set_output(transform="polars").fit(X), path)
        assert_array_equal(again.predict(X), model.labels_)
        assert type(again.describe()) is type(model.describe())
        assert again.transform(X).equals(model.transform(X))


def test_labels_are_narrow_or_left_out(path):
    X = np.arange(300.0)[:, None]
    model = KMeans(300, init=X).fit(X)
    assert_array_equal(reloaded(model, path).labels_, np.arange(300, dtype=np.int32), strict=True)
    with np.load(path) as arrays:
        assert arrays["fitted/labels"].dtype == np.uint16
        assert_array_equal(arrays["fitted/cluster_centers"], X)
    save(model, path, labels=False)
    assert not hasattr(load(path), "labels_") and load(path).predict([[7.2]]) == [7]


def test_a_stream_goes_on_as_if_never_saved(path):
    options = {"reassignment_ratio": 0.9, "compute_labels": False, "random_state": 0}
    whole, paused = MiniBatchKMeans(4, **options), MiniBatchKMeans(4, **options)
    for batch in np.split(blobs(120, 2), 6):
        whole.partial_fit(batch)
        paused = reloaded(paused.partial_fit(batch), path)
    assert_array_equal(paused.cluster_centers_, whole.cluster_centers_, strict=True)
    assert paused.n_steps_ == 6


def test_lazy_labels_are_not_computed(path):
    model = KMeans(2, init=[[0], [9]]).fit(dask.array.from_array(np.array([[0.0], [1], [9]])))
    again = reloaded(model, path)
    assert not hasattr(again, "labels_") and again.cluster_centers_.tolist() == [[0.5], [9]]


def test_what_cannot_be_saved_leaves_the_old_file(path, monkeypatch):
    path.write_text("old")
    model = KMeans(2, init=lambda X, k, random_state: X[:k], n_init=1).fit(MATRIX)
    with pytest.raises(ValueError, match=r"KMeans cannot be saved: init: a file holds no code"):
        save(model, path)
    with pytest.raises(ValueError, match=r"cannot be saved: The 'tol' parameter"):
        save(model.set_params(init="random", tol=-1), path)
    with pytest.raises(NotFittedError):
        save(KMeans(), path)
    with pytest.raises(TypeError, match=r"got sklearn\.cluster"):
        save(cluster.KMeans(), path)
    monkeypatch.setattr(archive, "MAX_DESCRIPTION_BYTES", 100)
    with pytest.raises(ValueError, match="the limit is 100"):
        save(model.set_params(tol=0), path)
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def test_foreign_files(path):
    np.savez(arrays := io.BytesIO(), centers=np.eye(2))
    other = rewritten(path, {"model.json": '{"format": "keras"}'}).read_bytes()
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(KMeans()), arrays.getvalue(), other):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.gkm is not a saved gpukmeans model"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


def test_a_newer_file(path):
    newer = {"format": "gpukmeans model", "version": VERSION + 1, "other": {"array": "unknown"}}
    with pytest.raises(ValueError, match=f"of format version {VERSION + 1}, .* Upgrade gpukmeans"):
        load(rewritten(path, {"model.json": json.dumps(newer)}))


CENTERS = "fitted/cluster_centers.npy"


@pytest.mark.parametrize(
    ("member", "content", "cause"),
    [
        (CENTERS, as_npy(np.array([[print]])), "something other than numbers"),
        (
            CENTERS,
            as_npy(np.eye(2)).replace(b"2), }" + b" " * 12, b"2000000000000), }"),
            "as long as",
        ),
        (CENTERS, as_npy(np.full((3, 2), np.nan)), "cluster_centers: expected finite values"),
        (CENTERS, as_npy(np.eye(3)), "n_features: expected 3 features, got 2"),
        ("fitted/labels.npy", as_npy(np.uint8([3])), "expected labels of the clusters, got 3"),
        ("model.json", b"[" * 100_000, "recursion"),
    ],
    ids=["pickle", "lying header", "NaN", "other shape", "stray label", "deep nesting"],
)
def test_damage_is_named(member, content, cause, path):
    with pytest.raises(ValueError, match=f"is damaged: .*{cause}"):
        load(rewritten(path, members_of("KMeans") | {member: content}))


def test_size_limits(path, monkeypatch):
    members = members_of("KMeans")
    with pytest.raises(ValueError, match="the limit is max_bytes=1_000"):
        load(rewritten(path, members), max_bytes=1000)

    monkeypatch.setattr(zipfile.ZipFile, "read", lambda *_: pytest.fail("it was unpacked"))
    for claimed, cause in [(1 << 25, "claims more bytes than"), (1 << 30, "limit is 67,108,864")]:
        content = bytearray(rewritten(path, members).read_bytes())
        struct.pack_into("<II", content, content.index(b"PK\x01\x02") + 20, claimed, claimed)
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            load(path)
    with pytest.raises(ValueError, match="is compressed"):
        load(rewritten(path, {"model.json": b" " * 1_000_000}, zipfile.ZIP_DEFLATED))


def test_many_small_things_are_refused_before_they_are_built(path):
    with pytest.raises(ValueError, match="brackets; the limit is 4,194,304"):
        load(rewritten(path, {"model.json": b"[" + b"[]," * (1 << 22) + b"0]"}))
    with path.open("wb") as file:  # a directory of 64 MiB, as a hole in the file
        file.write(b"PK\x03\x04")
        file.seek(4 + (1 << 26))
        file.write(b"PK\x05\x06" + struct.pack("<4H2IH", 0, 0, 9, 9, 1 << 26, 4, 0))
    with pytest.raises(ValueError, match=r"list of parts .* the limit is 33,554,432"):
        load(path)


def test_one_long_class_does_not_pad_the_others(path):
    classes = ["x" * 100_000, *map(str, range(999))]
    encoder = VDMEncoder().fit([["a"], ["b"]] * 500, range(1000))
    encoder.classes_ = np.array(classes, object)
    found = reloaded(encoder, path).classes_
    assert found.tolist() == classes and found.nbytes < 1_000_000


def opened(path):
    """Return the model, or None if the file is refused in one line."""
    try:
        return load(path)
    except ValueError as error:
        assert re.fullmatch(rf"{re.escape(str(path))} is .{{9,330}}\.", str(error))


@pytest.mark.parametrize("kept", KEPT, ids=short_name)
def test_changed_bytes_are_noticed_or_harmless(kept, path):
    content, rng = kept.read_bytes(), random.Random(0)
    save(load(kept), path)
    wanted = path.read_bytes()
    directory = content.index(b"PK\x01\x02")
    for _ in range(100):
        at = rng.randrange(rng.choice([0, directory]), len(content))
        rest = rng.choice([content[at + 1 :]] * 6 + [content[at:], content[at + 9 :], b""])
        path.write_bytes(content[:at] + rng.randbytes(1) + rest)
        if model := opened(path):
            save(model, path)
            assert path.read_bytes() == wanted


def places(value):
    """Yield each container in a JSON document, with each of its keys."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


ODD_VALUES = [None, True, -1, 0, 700, 10**400, 0.0, 0.5, "nan", "inf", "", "../x", [], [[]], {}]
ODD_ARRAYS = [
    lambda a: a[:-1],
    lambda a: a[..., :0],
    lambda a: a[None],
    lambda a: a * 0,
    lambda a: a + 100,
    lambda a: a.astype(np.complex64),
    lambda a: np.full(a.shape, np.inf),
]


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_well_formed_file_of_nonsense_is_refused_or_works(name, path):
    rng, original, n_refused = random.Random(0), members_of(name), 0
    for _ in range(200):
        members, document = dict(original), json.loads(original["model.json"])
        member = rng.choice(list(members)[1:])
        (holder, key), (other, other_key) = rng.sample(list(places(document)), 2)
        match rng.randrange(7):
            case 0:
                del holder[key]
            case 1:
                holder[key] = json.loads(json.dumps(other[other_key]))
            case 2:
                members[member] = as_npy(
                    rng.choice(ODD_ARRAYS)(np.load(io.BytesIO(members[member])))
                )
            case 3:
                at = rng.randrange(70)  # in the header
                members[member] = (
                    members[member][:at] + rng.randbytes(1) + members[member][at + 1 :]
                )
            case _:
                holder[key] = rng.choice(ODD_VALUES)
        if (
            model := opened(rewritten(path, members | {"model.json": json.dumps(document)}))
        ) is None:
            n_refused += 1
            continue
        try:
            plainly(
                lambda model=model: model.transform(MATRIX if hasattr(model, "assign") else TABLE)
            )
            getattr(model, "describe", list)()
        except ValueError as error:  # it has become a model of other columns, or a huge p
            assert re.search("X |Column|feature names|could overflow", str(error))
    assert n_refused > 120


def test_replacing_keeps_the_ending_the_mode_and_a_link(tmp_path):
    target, link = tmp_path / ("长" * 80 + ".csv.gz"), tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    with replacing(link) as draft:
        draft.write_text("new")
        assert draft.parent == tmp_path and draft.name.endswith(".csv.gz")
        assert target.read_text() == "old"
    assert link.is_symlink() and target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert set(tmp_path.iterdir()) == {target, link}


@pytest.mark.parametrize(
    "failing", [(zipfile.ZipFile, "writestr"), (os, "fsync")], ids=["write", "sync"]
)
def test_a_full_disk_leaves_the_old_file_and_no_litter(failing, models, path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(*failing, full)
    with pytest.raises(OSError, match=r"No space left on device: .*model\.gkm"):
        save(models["KMeans"], path)
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def test_replacing_what_is_no_file(tmp_path):
    with pytest.raises(IsADirectoryError), replacing(tmp_path):
        pass
    with pytest.raises(FileNotFoundError, match="absent/out'"), replacing(tmp_path / "absent/out"):
        pass
    os.mkfifo(pipe := tmp_path / "pipe")
    with replacing(pipe) as draft:
        assert draft == pipe
    assert pipe.is_fifo()
