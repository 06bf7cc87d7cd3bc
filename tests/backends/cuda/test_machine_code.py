"""Every kernel compiles for every card, fits it, and is the machine code that we meant.

The emulator runs the PTX, so it cannot see any of this. The suite compiles for two cards, and
`make kernels` for all.
"""

import ast
import importlib
import pkgutil
import re

import pytest
import triton
from triton.compiler.code_generator import CodeGenerator

from gpukmeans.backends.cuda import cupy_backend, kernels, launcher
from gpukmeans.backends.cuda import sparse as sparse_kernels
from gpukmeans.backends.cuda.checks import first_use
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.backends.cuda.tiles import HALF, TILES
from gpukmeans.numerics.metrics import EUCLIDEAN
from tests.backends.cuda import machine_code
from tests.backends.cuda.every_kernel import SHAPES, launch_every_kernel
from tests.support.emulator import driver

SHARED_KB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
CANONICAL = {"label_distances", "add_costs", "decide_candidates", "decide_among_all"}
CANONICAL |= {"sparse_distances", "extrapolate"}


def pytest_generate_tests(metafunc):
    if "capability" in metafunc.fixturenames:
        everything = metafunc.config.getoption("--every-card")
        pairs = [(card, shape) for card in (SHARED_KB if everything else [90]) for shape in SHAPES]
        pairs = [(c, s) for c, s in pairs if c > 75 or s[0] not in ("float16", "int8")]
        metafunc.parametrize(("capability", "shape"), pairs, ids=str)


@pytest.fixture
def compiled_for(machine, monkeypatch):
    """Return a function that compiles kernels, and gives them by name. None is run or checked."""
    machine.runs_kernels, found, compile_ = False, {}, triton.compile

    def recording(*arguments, **options):
        kernel = compile_(*arguments, **options)
        return found.setdefault(kernel.metadata.name, kernel) and kernel

    monkeypatch.setattr(triton, "compile", recording)
    monkeypatch.setattr(launcher, "_loaded", {})
    monkeypatch.setattr(first_use, "_passed", set())
    monkeypatch.setattr(first_use, "_compare", lambda answers: None)
    monkeypatch.setattr(driver.memory, "POISON", 0)  # what the host reads must be in range

    def compiled_for(capability, shapes):
        card = open_backend(0).card
        card = card._replace(capability=capability, shared_bytes=SHARED_KB[capability] << 10)
        launch_every_kernel(card, shapes)
        return found

    yield compiled_for
    cupy_backend._one.cache_clear()  # no kernel has filled it


def test_machine_code(compiled_for, capability, shape):
    for name, kernel in compiled_for(capability, [shape]).items():
        code, ptx = machine_code.instructions(kernel), kernel.asm["ptx"]
        loops = machine_code.loops(code)
        assert code
        assert not [op for loop in loops for op in loop if machine_code.SPILL.match(op)], name
        # Division and square root are made of fused steps later on, and are correctly rounded.
        assert not re.search(
            r"\b(fma|mad)\.\w+\.f64|\b(add|sub|mul)\.f64|\.ftz\.f(64|32)\.f", ptx
        ), name
        assert not re.search(r"(div|sqrt)\.(approx|full)\S*\.f64", ptx), name
        if name in CANONICAL and shape[3] == EUCLIDEAN:
            operations = {op for _, op, _ in code}
            assert "DMUL" in operations and "DFMA" not in operations, name
        if name == "screen_dots":
            uses_tensor_cores = any(map(machine_code.TENSOR_CORE.match, (op for _, op, _ in code)))
            assert uses_tensor_cores == (shape[0] != "float32")


def test_the_epilogue_is_cheap(compiled_for):
    kernel = compiled_for(90, [(HALF, 128, 131, EUCLIDEAN)])["screen_dots"]
    loop = next(
        loop for loop in machine_code.loops(machine_code.instructions(kernel)) if loop["HGMMA"]
    )
    tile = TILES[HALF, True, "hopper"]
    per_score = sum(loop[op] for op in ("FMNMX", "FFMA", "FSETP", "SEL", "FSEL")) / (
        tile.rows * tile.centers / (32 * tile.warps)
    )
    assert 3 <= per_score < 3.5
    assert not loop["SHFL"]


@pytest.mark.parametrize("name", ["move_rows", "add_sorted_rows"])
def test_threads_exchange_nothing_around_their_atomics(compiled_for, name):
    kernel = compiled_for(90, [(HALF, 128, 131, EUCLIDEAN)])[name]
    loops = machine_code.loops(machine_code.instructions(kernel))
    adding = [loop for loop in loops if any(op.startswith(("RED", "ATOM")) for op in loop)]
    assert not any(loop["BAR"] for loop in adding[:2])
    assert len(adding) >= 2  # for the weights, and for the columns


def test_the_shapes_reach_every_kernel(compiled_for):
    names = [f"{kernels.__name__}.{each.name}" for each in pkgutil.iter_modules(kernels.__path__)]
    functions = {
        name: value
        for module in [*map(importlib.import_module, names), sparse_kernels]
        for name, value in vars(module).items()
        if isinstance(value, triton.JITFunction) and not name.startswith("_")
    }
    called = {name for f in functions.values() for name in re.findall(r"(?<!def )\b(\w+)\(", f.src)}
    helpers = called | {"unpack", "digits_in", "framed"}
    assert set(compiled_for(90, SHAPES[:3])) == set(functions) - helpers


def test_loops_carry_every_variable_that_they_assign(compiled_for, monkeypatch):
    """Triton drops one whose value looks unchanged after a dry run, as when two start alike."""
    find_carries, dropped, n_loops = CodeGenerator._find_carries, [], []

    def checking(self, loop, live, *rest, **options):
        found = find_carries(self, loop, live, *rest, **options)
        nodes = (node for statement in loop.body for node in ast.walk(statement))
        assigned = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        assigned -= {ast.unparse(n.target) for n in ast.walk(loop) if isinstance(n, ast.For)}
        dropped.extend((self.function_name, name) for name in assigned & set(live) - {*found[0]})
        n_loops.append(1)
        return found

    def building_ir(source, target, options, compile_=triton.compile):
        backend, context = triton.compiler.make_backend(target), triton._C.libtriton.ir.context()
        parsed = backend.parse_options(options)
        triton._C.libtriton.ir.load_dialects(context)
        backend.load_dialects(context)
        codegen = backend.get_codegen_implementation(parsed)
        source.make_ir(target, parsed, codegen, backend.get_module_map(), context)
        return compile_(source, target=target, options=options)

    monkeypatch.setattr(CodeGenerator, "_find_carries", checking)
    monkeypatch.setattr(triton, "compile", building_ir)  # the cache would skip the front end
    compiled_for(90, SHAPES)
    assert len(n_loops) > 100 and not dropped
