"""Errors that come from the device rather than from the data."""


class DeviceError(RuntimeError):
    """The requested device cannot be used. The message says why and what to do."""

    __module__ = "gpukmeans"


class DeviceMemoryError(DeviceError, MemoryError):
    """The job does not fit on the GPU."""


class KernelError(DeviceError):
    """Kernels could not be compiled, or got a known answer wrong."""
