"""The arithmetic of the contract, written once for NumPy and CuPy."""
