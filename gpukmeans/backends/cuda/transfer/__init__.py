"""Moving arrays between the host and the GPU."""
