"""Whatever the stand-in offers, the real CuPy offers too, with the same keywords.

The product runs on the stand-in, so this covers every name that it uses. CuPy imports without a
driver, in a process of its own.
"""

import ast
import importlib.util
import json
from types import SimpleNamespace

import pytest

from tests.checks import ROOT, run_python

pytest.importorskip("triton", reason="Triton has wheels for Linux only")
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy")

LOOK_UP = """
import functools, inspect, json, re, sys, cupy, cupyx
missing = []
for path, keywords in json.load(sys.stdin).items():
    try:
        found = functools.reduce(getattr, path.split(".")[1:], sys.modules[path.split(".")[0]])
    except AttributeError:
        missing.append(path)
        continue
    try:
        signature = str(inspect.signature(found))
    except (TypeError, ValueError):  # compiled, with the signature in the docstring
        signature = ""
    described = signature + (found.__doc__ or "")
    missing += [f"{path}({k}=)" for k in keywords if not re.search(rf"\\b{k}\\b", described)]
print(json.dumps(missing))
"""


def offered():
    from tests.standin import arrays, kernels, modules

    def walk(prefix, namespace):
        for name, value in vars(namespace).items():
            if not name.startswith("__") or name == "__version__":
                yield f"{prefix}.{name}"
                if isinstance(value, SimpleNamespace):
                    yield from walk(f"{prefix}.{name}", value)

    yield from walk("cupy", modules.cupy)
    yield from walk("cupyx", modules.cupyx)
    classes = {
        "ndarray": arrays.ndarray,
        "RawModule": kernels.RawModule,
        "RawKernel": kernels.RawKernel,
        "cuda.Device": arrays.Device,
        "cuda.Stream": modules.Stream,
        "cuda.Event": modules.Event,
    }
    for name, stand_in in classes.items():
        yield from walk(f"cupy.{name}", stand_in)
    yield from [
        "cupy.cuda.MemoryPool.free_bytes",
        "cupy.cuda.set_allocator",
        "cupy.maximum.at",
        "cupy.RawKernel.__call__",
    ]


def keywords_used():
    """Return the keywords that the backends pass to each function or method, by its last name."""
    used = {}
    for path in (ROOT / "gpukmeans" / "backends").rglob("*.py"):
        if {"cpu", "kernels"}.isdisjoint(path.parts):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                    name = "__call__" if node.func.attr == "function" else node.func.attr
                    used.setdefault(name, set()).update(k.arg for k in node.keywords if k.arg)
    return used


def missing(wanted):
    return json.loads(run_python("-c", LOOK_UP, input=json.dumps(wanted)))


def test_every_name_and_keyword_exists_in_cupy():
    used = keywords_used()
    wanted = {path: sorted(used.get(path.rpartition(".")[2], [])) for path in offered()}
    assert wanted["cupy.RawKernel.__call__"] == ["shared_mem"]
    wrong = {"cupy.no_such_name": [], "cupy.zeros": ["no_such_keyword"]}
    assert missing(wanted | wrong) == ["cupy.zeros(no_such_keyword=)", "cupy.no_such_name"]
