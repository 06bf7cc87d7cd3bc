"""A user's first GPU is safe: kernels are checked, and a faulty one gives way to cuBLAS."""

import re
import signal
import warnings
from collections import Counter
from unittest import mock

import cupy
import numpy as np
import pytest
import triton
from numpy.testing import assert_array_equal
from scipy import sparse

from gpukmeans import DeviceError, KMeans, pairwise_distances
from gpukmeans.backends.cuda import discovery, launcher
from gpukmeans.backends.cuda.checks import first_use
from gpukmeans.backends.cuda.kernels import centers as center_kernels
from gpukmeans.backends.cuda.loading import open_backend
from gpukmeans.backends.job import Job
from gpukmeans.cli import check
from gpukmeans.cli.main import main
from tests.backends.cuda.every_kernel import SHAPES, launch_every_kernel
from tests.support.checks import assert_same_fit, blobs, run_python
from tests.support.emulator import driver, libraries, streams
from tests.support.emulator.decoder import Program

X = blobs(2100, 17)


@pytest.fixture(autouse=True)
def _as_in_a_new_process(machine, monkeypatch):
    monkeypatch.setattr(launcher, "_loaded", {})
    monkeypatch.setattr(first_use, "_passed", set())


def fit(device, data=X, **parameters):
    options = {"init": "random", "n_init": 1, "max_iter": 4, "random_state": 0} | parameters
    return KMeans(5, device=device, **options).fit(data)


def miscompile(machine, kernel, old, new):
    def edit(name, ptx, earlier=machine.edit_ptx):
        assert name != kernel or old in ptx
        return ptx.replace(old, new) if name == kernel else earlier(name, ptx)

    machine.edit_ptx = edit


def with_one_warning(match, work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = work()
    assert len(caught) == 1 and re.search(match, str(caught[0].message)), caught
    return result


def break_cublas(monkeypatch):
    for name in "gemmEx", "sgemmEx":
        gemm = getattr(libraries.CUBLAS, name)  # it loses all but one column
        monkeypatch.setattr(libraries.CUBLAS, name, lambda *a, gemm=gemm: gemm(*a[:5], 1, *a[6:]))


def programs():
    return [driver.function_of(each.function.ptr).program for each in launcher._loaded.values()]


@pytest.mark.parametrize(
    ("kernel", "old", "new"),
    [
        ("magnitude_range", "max.s64", "min.s64"),
        ("take_rows", "cvt.f64.f32", "cvt.f64.f16"),
        ("screen_dots", "max.f32", "min.f32"),
        ("select_rows", "setp.leu.f32", "setp.nan.f32"),
        ("decide_candidates", "setp.lt.f64", "setp.gt.f64"),
        ("add_sorted_rows", "shr.s64", "shl.b64"),
        ("move_rows", "neg.s64", "abs.s64"),
        ("take_means", "or.b64", "and.b64"),
        ("add_costs", "add.rn.f64", "sub.rn.f64"),
    ],
)
def test_a_fit_goes_on_past_a_wrong_kernel(machine, kernel, old, new):
    miscompile(machine, kernel, old, new)
    model = with_one_warning("got .* wrong. Using cuBLAS", lambda: fit("cuda"))
    assert_same_fit(model, fit("cpu"))
    assert model.device_ == "cuda:0"
    assert_array_equal(model.predict(X[:50]), model.labels_[:50])  # with no second warning


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_variables_that_a_loop_does_not_carry(monkeypatch, dtype):
    """With this fault, most sums of float32 rows still round to the right mean."""
    helper = center_kernels._to_float
    wrong = helper.src.replace(
        "    top_limb = _zeros", "    before_last = last\n    top_limb = _zeros"
    )
    for name in "_to_float", "take_means":  # copies, which have no cached hash
        monkeypatch.setattr(center_kernels, name, triton.jit(getattr(center_kernels, name).fn))
    center_kernels._to_float._unsafe_update_src(wrong)
    model = with_one_warning("centers of a step wrong", lambda: fit("cuda", X[:99].astype(dtype)))
    assert_same_fit(model, fit("cpu", X[:99].astype(dtype)))


@pytest.mark.parametrize("kernel", ["magnitude_range", "decide_candidates", "move_rows"])
def test_a_fit_goes_on_past_a_kernel_that_does_not_compile(monkeypatch, kernel):
    def compile_(source, real=triton.compile, **options):
        if source.fn.__name__ == kernel:
            raise RuntimeError("ptxas fatal")
        return real(source, **options)

    monkeypatch.setattr(triton, "compile", compile_)
    model = with_one_warning(f"could not build {kernel}.*ptxas fatal", lambda: fit("cuda"))
    assert_same_fit(model, fit("cpu"))


@pytest.mark.parametrize("kernel", ["distance_matrix", "sparse_distances"])
def test_other_kernels_give_way_too(machine, kernel):
    def compute(device):
        if kernel == "distance_matrix":
            return pairwise_distances(X[:40], device=device)
        return fit(device, sparse.csr_array(X[:40])).cluster_centers_

    miscompile(machine, kernel, "add.rn.f64", "sub.rn.f64")
    assert_array_equal(with_one_warning("wrong", lambda: compute("cuda")), compute("cpu"))


def test_a_fault_that_only_the_users_rows_show(machine):
    """The made-up rows of that check are never negative."""
    machine.edit_ptx = lambda name, ptx: (
        re.sub(r"(cvt\.f64\.f32\s+(%\w+),[^;]*;)", r"\1 abs.f64 \2, \2;", ptx)
        if name == "label_distances"
        else ptx
    )
    model = KMeans(5, device="cuda")
    model.cluster_centers_ = X[:5]
    found = with_one_warning("distances of a sample of X wrong", lambda: model.assign(X))
    assert_array_equal(found, model.set_params(device="cpu").assign(X))


def test_array_operations_cannot_pass_a_check_for_a_kernel(machine):
    """The check of the range also takes rows, and that kernel is found out first."""
    miscompile(machine, "take_rows", "cvt.f64.f32", "cvt.f64.f16")
    miscompile(machine, "magnitude_range", "max.s64", "min.s64")
    assert_same_fit(with_one_warning("wrong", lambda: fit("cuda")), fit("cpu"))


def test_one_warning_when_a_kernel_does_not_compile_and_cublas_fails(monkeypatch):
    monkeypatch.setattr(triton, "compile", mock.Mock(side_effect=RuntimeError("ptxas fatal")))
    break_cublas(monkeypatch)
    monkeypatch.setattr(Job, "repays_upload", True)
    assert with_one_warning("ptxas fatal.*Using the CPU", lambda: fit("auto")).device_ == "cpu"


def test_when_cublas_fails_too(machine, monkeypatch):
    miscompile(machine, "screen_dots", "max.f32", "min.f32")
    break_cublas(monkeypatch)
    monkeypatch.setattr(Job, "repays_upload", True)
    model = with_one_warning("kernels failed.*cuBLAS failed.*Using the CPU", lambda: fit("auto"))
    assert model.device_ == "cpu"
    assert_same_fit(model, fit("cpu"))
    for _ in range(2):  # from the start of a fit, and then from within one
        with pytest.raises(DeviceError, match=r"cuBLAS failed: they got the labels.*device='cpu'"):
            fit("cuda")
        discovery.faults.clear()


@pytest.mark.parametrize("shape", [SHAPES[i] for i in (0, 3, 5, 6, 8)], ids=str)
def test_the_checks_run_every_instruction_of_every_kernel(monkeypatch, shape):
    def run(program, *arguments, real=Program.run, **options):
        program.was_run.fill(False)
        counts = real(program, *arguments, **options)
        if first_use._running:
            reached[program] = reached.get(program, False) | program.was_run
        return counts

    def compare(answers, real=first_use._compare):
        if len(first_use._running) == 1:  # the fit's own work must not count
            with mock.patch.object(first_use, "_running", set()):
                streams.drain()
        real(answers)

    reached = {}
    monkeypatch.setattr(Program, "run", run)
    monkeypatch.setattr(first_use, "_compare", compare)
    launch_every_kernel(open_backend(0).card, [shape])
    missed = [
        (program.name, statement.text)
        for program in programs()
        for statement, was_run in zip(program.entry.statements, reached[program], strict=False)
        # No screen takes the logarithm of infinity, which has a branch of its own.
        if not was_run and not re.match(r"fma.*(%\w+), \1;|bra.uni", statement.text)
    ]
    assert not missed, Counter(name for name, _ in missed)


@pytest.mark.parametrize("view", [np.s_[:, :], np.s_[1:], np.s_[::-1]], ids=str)
def test_a_fit_launches_only_kernels_that_a_check_has_compiled(monkeypatch, view):
    def load(*arguments, real=launcher._load):
        assert first_use._running, arguments
        return real(*arguments)

    monkeypatch.setattr(launcher, "_load", load)
    monkeypatch.setattr("gpukmeans.algorithms.effort.sample_size", lambda data, k: 500)
    rows = cupy.asarray(X)[view]
    KMeans(5, random_state=0, max_iter=20).fit(rows, None, np.arange(len(rows)) % 3)


def test_check_passes_and_fails(machine, capsys, monkeypatch):
    machine.n_cards = 1
    monkeypatch.setattr(check, "PROBLEMS", [(300, 17, 6, "float32")])
    assert main(["check", "--require-gpu"]) == 0
    printed = capsys.readouterr().out
    assert "cuda:0: Emulated, compute capability" in printed and printed.count("identical") == 2

    with monkeypatch.context() as patch:  # only refinement asks for this
        patch.setattr(cupy, "abs", lambda values: values * 0)
        assert main(["check"]) == 1
        assert "DIFFERENT" in capsys.readouterr().out

    launcher._loaded.clear(), first_use._passed.clear()
    miscompile(machine, "take_means", "or.b64", "and.b64")
    assert with_one_warning("cuBLAS", lambda: main(["check"])) == 1
    assert "FAILED: those fits used cuBLAS" in capsys.readouterr().out


FIRST_FIT_ON_TWO_CARDS = """
import sys, threading, time
from tests.support import emulator
import cuda.pathfinder

def load_slowly(name, load=cuda.pathfinder.load_nvidia_dynamic_lib):
    if name == "nvrtc":
        loaders.append(threading.current_thread().name)
        time.sleep(1)
    return load(name)

loaders, cuda.pathfinder.load_nvidia_dynamic_lib = [], load_slowly
emulator.install(int(sys.argv[1]))
from concurrent.futures import ThreadPoolExecutor
from gpukmeans import KMeans
from gpukmeans.backends.cuda.loading import open_backend
from tests.support.checks import blobs

def first_kernel(number, together=threading.Barrier(2)):
    with (backend := open_backend(number)).active():
        assert loaders  # newer releases of CuPy would hide the race
        together.wait()
        return float(backend.xp.ones(1)[0])

assert list(ThreadPoolExecutor(2).map(first_kernel, [0, 1])) == [1, 1]
X = blobs(300, 17)
KMeans(3, init=X[:3], max_iter=1, device=["cuda:0", "cuda:1"]).fit(X)
print(len(loaders))
"""


@pytest.mark.short
def test_two_cards_load_cupys_compiler_once(machine):
    printed = run_python("-c", FIRST_FIT_ON_TWO_CARDS, machine.capability)
    assert printed == "1\n"


def test_ctrl_c_during_a_compilation(monkeypatch):
    def compile_(*arguments, real=triton.compile, **options):
        monkeypatch.setattr(triton, "compile", real)
        signal.raise_signal(signal.SIGINT)
        finished.append(real(*arguments, **options))
        return finished[0]

    finished, outer = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(triton, "compile", compile_)
    with pytest.raises(KeyboardInterrupt):
        fit("cuda")
    signal.signal(signal.SIGINT, outer)
    assert finished and not discovery.faults
    assert_same_fit(fit("cuda"), fit("cpu"))
