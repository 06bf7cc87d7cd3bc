"""Pickles: those of earlier releases open, and new ones name only public classes."""

import importlib
import json
import pickle
import pickletools

import joblib
import pytest

import gpukmeans
from tests.saved import FOLDER, answers
from tests.saved.pickles import all_answers, public_objects
from tests.support.checks import plainly, run_python

KEPT = sorted(FOLDER.glob("pickles-*/all.protocol-*")) + sorted(FOLDER.glob("pickles-*/all.joblib"))

NEWER_ATTRIBUTES = {"_summaries", "_factors", "column_weights", "has_structure"}


def short_name(kept):
    return f"{kept.parent.name}-{kept.name}"


@pytest.fixture(scope="module")
def objects():
    return plainly(public_objects)


def types_within(value):
    """Return the types of an estimator's attributes, and of the entries of its lists."""
    if isinstance(value, list):
        return set(map(type, value))
    return {type(value)}


def part_of(seen, wanted):
    """Leave out the parameters and attributes that are newer than the pickle."""
    if isinstance(seen, list) and len(seen) == len(wanted):
        return list(map(part_of, seen, wanted))
    return {key: part_of(seen[key], wanted[key]) for key in wanted} if type(seen) is dict else seen


@pytest.mark.parametrize("kept", sorted(FOLDER.glob("pickles-*/*.pickle")), ids=short_name)
def test_a_kept_pickle_of_one_model_opens_whole(kept):
    wanted = json.loads(kept.with_suffix(".json").read_text())
    model = pickle.loads(kept.read_bytes())
    found = plainly(lambda: answers(getattr(model, "best_model", model)))
    assert repr(model) and {name: found.get(name) for name in wanted} == wanted


@pytest.mark.parametrize("kept", KEPT, ids=short_name)
def test_kept_pickles_of_every_class_open_whole(kept, objects):
    found = joblib.load(kept) if kept.suffix == ".joblib" else pickle.loads(kept.read_bytes())
    for name, wanted in json.loads(kept.with_suffix(".json").read_text()).items():
        old, new = found[name], objects[name]
        assert type(old) is type(new)
        seen = plainly(lambda old=old: all_answers(old))
        assert part_of(seen, wanted) == wanted
        for attribute, value in getattr(new, "__dict__", {}).items():
            if attribute not in NEWER_ATTRIBUTES or getattr(old, attribute) is not None:
                assert types_within(getattr(old, attribute)) <= types_within(value), attribute
        assert getattr(old, "_metric", None) == getattr(new, "_metric", None)


def test_an_old_pickle_opens_before_the_package_is_imported():
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).best_k)"
    assert run_python("-c", script, FOLDER / "pickles-0.1.0" / "select_k.pickle").strip().isdigit()


def test_no_other_old_name_is_kept():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("gpukmeans.data.validation")
    assert not hasattr(importlib.import_module("gpukmeans.estimators.choosing"), "select_k")


def test_a_pickle_names_only_public_classes(objects):
    public = {name for name in gpukmeans.__all__ if isinstance(getattr(gpukmeans, name), type)}
    operations = pickletools.genops(pickle.dumps(objects, protocol=3))  # it spells names in full
    named = {argument for operation, argument, _ in operations if operation.name == "GLOBAL"}
    ours = {each for each in named if each.startswith("gpukmeans")}
    assert ours == {f"gpukmeans {name}" for name in public}


def test_pickling_leaves_a_model_as_it_was(objects):
    for value in objects.values():
        before = plainly(lambda value=value: all_answers(value))
        again = pickle.loads(pickle.dumps(value))
        assert plainly(lambda pair=(value, again): list(map(all_answers, pair))) == [before] * 2


@pytest.mark.parametrize("kept", sorted(FOLDER.glob("pickles-*/*.pickle")), ids=short_name)
def test_a_kept_pickle_can_be_saved(kept, tmp_path):
    model = pickle.loads(kept.read_bytes())
    model = getattr(model, "best_model", model)
    gpukmeans.save(model, tmp_path / "model")
    again = gpukmeans.load(tmp_path / "model")
    assert plainly(lambda: answers(again)) == plainly(lambda: answers(model))
