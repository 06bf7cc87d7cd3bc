"""What kernels are written with: a vector type, compilation and scheduling."""
