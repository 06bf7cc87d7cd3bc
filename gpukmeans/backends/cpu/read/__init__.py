"""Reading the caller's matrix in place."""
