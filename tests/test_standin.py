"""The stand-in refuses what a real card would not forgive."""

import numpy as np
import pytest

from gpukmeans.backends.cuda import discovery

pytestmark = pytest.mark.usefixtures("machine")


def summing_launch(n_claimed=np.int32(3)):  # noqa: B008
    from gpukmeans.backends.cuda.kernels.summing import add_up
    from gpukmeans.backends.cuda.launcher import prepare

    backend = discovery.open_backend(0)
    values, total = backend.xp.ones(3), backend.xp.zeros(68, np.int64)
    return prepare(backend.card, add_up, 1, values, values, np.int32(1), n_claimed, total, 32)


def test_host_and_device_arrays_do_not_mix():
    array = discovery.import_cupy().ones(3)
    for mix in (lambda: array + np.ones(3), lambda: np.ones(3) + array, lambda: np.asarray(array)):
        with pytest.raises(TypeError):
            mix()


def test_cards_do_not_mix():
    cupy = discovery.import_cupy()
    array = cupy.ones(3)
    with cupy.cuda.Device(1), pytest.raises(AssertionError, match="another card"):
        array + 1


def test_fresh_memory_is_poisoned_and_subnormals_are_flushed():
    cupy = discovery.import_cupy()
    assert abs(float(cupy.empty(1)[0])) > 1e200
    assert float(cupy.asarray(np.float32([1e-40])).astype(np.float64)[0]) == 0


def test_reading_past_the_end_is_caught():
    summing_launch().run()
    with pytest.raises(AssertionError, match="out of bounds"):
        summing_launch(np.int32(4)).run()


@pytest.mark.parametrize("spoil", [lambda a: a[:-1], lambda a: (*a[:2], np.int64(1), *a[3:])])
def test_argument_count_and_widths_are_checked(spoil):
    launch = summing_launch()
    with pytest.raises(AssertionError):
        launch.function((1,), (128,), spoil(launch.arguments), shared_mem=launch.shared_bytes)
