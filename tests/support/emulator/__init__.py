"""Emulated GPUs under the real CuPy. Kernels run from the PTX that Triton and NVRTC compile.

`install()` replaces the CUDA driver, and `machine` holds the cards' settings and what they did.
It needs Linux, g++ and the `emulator` extra.

| Module      | Job                                                             |
|-------------|-----------------------------------------------------------------|
| `driver`    | The functions of the CUDA runtime and driver that CuPy calls    |
| `libraries` | NumPy in the place of cuBLAS and Thrust, which come without PTX |
| `patching`  | Puts those functions into CuPy's compiled modules               |
| `state`     | The settings, and the log of calls, waits and faults            |
| `memory`    | Allocations, poisoned when fresh                                |
| `streams`   | Queues that run as late as events and waits allow               |
| `ptx`       | Parses a kernel                                                 |
| `decoder`   | Turns it into instructions, and launches them                   |
| `native/`   | Runs the instructions, and checks bounds, alignment and races   |

To add an instruction, define the form that the error names in `native/`.
"""

import os
import sys

from tests.support.emulator import streams
from tests.support.emulator.state import Fault, machine

__all__ = ["Fault", "install", "machine", "streams"]


def install(capability=90):
    """Call this before CuPy is imported. The capability holds for the rest of the process."""
    assert "cupy" not in sys.modules, "CuPy has found the real driver already"
    # CUB's kernels come without PTX too. CuPy then uses its own.
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="")
    machine.capability = capability

    from tests.support.emulator import patching

    patching.patch_cupy()
