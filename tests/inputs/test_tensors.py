"""PyTorch, JAX and CuPy arrays go in, and results of the same kind come out."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import KMeans
from gpukmeans.backends.cuda import discovery
from gpukmeans.inputs import tensors
from tests.support.checks import blobs, run_python

X = blobs(150, 17)
PLACES = ["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu)]


def fit(data, **parameters):
    return KMeans(5, init=X[:5], max_iter=2, **parameters).fit(data)


def assert_round_trip(data, host, place, device_of):
    model, wanted = fit(data), fit(host, device="cpu")
    assert model.device_.startswith(place)
    assert_array_equal(model.cluster_centers_, wanted.cluster_centers_, strict=True)
    for labels in (model.labels_, model.predict(data), model.assign(data)[0]):
        assert type(labels) is type(data) and device_of(labels) == device_of(data)
        assert_array_equal(tensors.to_host(labels), wanted.labels_)
    assert type(model.transform(data)) is type(data)
    assert type(pickle.loads(pickle.dumps(model)).labels_) is np.ndarray


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch(place, dtype):
    torch = pytest.importorskip("torch", reason="PyTorch is too large to be a test dependency")
    data = torch.tensor(X, dtype=getattr(torch, dtype), device=place, requires_grad=True)
    host = X if dtype == "float32" else data.detach().double().cpu().numpy()
    assert_round_trip(data, host, place, lambda tensor: tensor.device)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.filterwarnings("ignore")
def test_jax(place, dtype, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax", reason="JAX is too large to be a test dependency")
    data = jax.device_put(X, jax.devices(place)[0]).astype(dtype)
    host = X if dtype == "float32" else np.asarray(data).astype(np.float64)
    assert_round_trip(data, host, place, lambda array: array.device)


class GpuTensor:
    """What we use of a PyTorch or JAX array on a GPU, around one of CuPy's."""

    def __init__(self, array):
        self.array, self.shape, self.device = array, array.shape, array.device.id

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __len__(self):
        return len(self.array)

    def __getitem__(self, row):
        return self.array[row]

    def detach(self):
        return self

    def to(self, device):
        assert device == self.device
        return self


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_gpu_tensors_by_dlpack(machine, monkeypatch, library):
    module = SimpleNamespace(Tensor=GpuTensor, Array=GpuTensor, from_dlpack=GpuTensor)
    module.dlpack = module
    monkeypatch.setitem(sys.modules, library, module)
    cupy = discovery.import_cupy()
    with cupy.cuda.Device(1):
        data = GpuTensor(cupy.asarray(X))
    assert tensors.unwrap(data).data.ptr == data.array.data.ptr
    assert_round_trip(data, X, "cuda:1", lambda tensor: tensor.device)


@pytest.mark.real_gpu
def test_rows_being_written_on_another_stream():
    cupy = discovery.import_cupy()
    source, data = cupy.asarray(X), cupy.zeros(X.shape, X.dtype)
    busy = cupy.ones((4096, 4096))
    fit(source)  # compiles
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(10):
            busy @ busy
        data[...] = source
    assert fit(data).inertia_ == fit(X, device="cpu").inertia_


@pytest.mark.real_gpu
@pytest.mark.parametrize("n_features", [3, 32])
def test_indices_beyond_32_bits(n_features):
    n_rows = 2**31 // n_features + 1000
    data = discovery.import_cupy().zeros((n_rows, n_features), np.uint8)
    data[-3:] = 200
    model = KMeans(2, init=np.array([[1] * n_features, [150] * n_features])).fit(data)
    assert model.cluster_sizes_.tolist() == [n_rows - 3, 3]


@pytest.mark.real_gpu
@pytest.mark.parametrize(("n_rows", "n_features", "k"), [(2_000_000, 3, 64), (60_000, 384, 1500)])
def test_large_default_fit_equals_the_cpus(n_rows, n_features, k):
    data = blobs(n_rows, n_features)
    on_gpu, on_cpu = (KMeans(k, random_state=0, max_iter=20, device=d) for d in ("cuda", "cpu"))
    assert_array_equal(on_gpu.fit(data).cluster_centers_, on_cpu.fit(data).cluster_centers_)
    assert on_gpu.inertia_ == on_cpu.inertia_


@pytest.mark.real_gpu
def test_cuda_after_a_real_fork():
    script = """
import multiprocessing, gpukmeans
def fit():
    try:
        gpukmeans.KMeans(1, device="cuda").fit([[0.0]])
    except gpukmeans.DeviceError as error:
        return str(error)
assert fit() is None
print(multiprocessing.get_context("fork").Pool(1).apply(fit))
"""
    assert "forked" in run_python("-c", script)
