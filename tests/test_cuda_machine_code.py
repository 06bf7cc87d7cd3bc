"""Every kernel compiles for every card, fits it, and is the machine code that we meant.

The suite compiles for two cards, and `make kernels` for all.
"""

import re

import pytest

from gpukmeans.backends.metrics import EUCLIDEAN
from tests.conftest import stand_in
from tests.every_kernel import SHAPES, launch_every_kernel

triton = pytest.importorskip("triton", reason="Triton has wheels for Linux only")

from tests import machine_code  # noqa: E402

CANONICAL = {"label_distances", "decide_candidates", "decide_among_all", "sparse_distances"}


def pytest_generate_tests(metafunc):
    if "capability" in metafunc.fixturenames:
        everything = metafunc.config.getoption("--every-card")
        cards = [80, 86, 89, 90, 100, 120] if everything else [86, 90]
        # Only the tensor-core screens have other tiles on other cards.
        pairs = [(card, shape) for card in cards for shape in SHAPES]
        pairs = [(c, s) for c, s in pairs if everything or c == 90 or s[0] in ("float16", "int8")]
        metafunc.parametrize(("capability", "shape"), pairs, ids=str)


def compiled_for(capability, shapes):
    """The launcher and the stand-in both refuse a kernel that exceeds the shared memory."""
    with stand_in(capability=capability, interpret=False) as machine:
        launch_every_kernel(shapes)
        return {kernel.metadata.name: kernel for kernel in machine.launches}


def test_machine_code(capability, shape):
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


def test_the_epilogue_is_cheap():
    from gpukmeans.backends.cuda.tiles import HALF, TILES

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


def test_the_shapes_reach_every_kernel():
    from gpukmeans.backends.cuda.kernels import (
        decision,
        distance,
        encoding,
        screens,
        summing,
        tallying,
    )
    from gpukmeans.backends.sparse import cuda as sparse

    helpers = {"read", "canonical", "framed", "power", "root", "divisors", "factors_of", "fold"}
    defined = {
        name
        for module in (decision, distance, encoding, screens, summing, tallying, sparse)
        for name, value in vars(module).items()
        if isinstance(value, triton.JITFunction) and not name.startswith("_")
    }
    assert set(compiled_for(90, SHAPES[:3])) == defined - helpers
