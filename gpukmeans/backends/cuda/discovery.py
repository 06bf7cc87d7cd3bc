from gpukmeans.backends.errors import DeviceError
def open_backend(index): raise DeviceError("x")
