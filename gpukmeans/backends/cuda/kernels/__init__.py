"""The Triton kernels. `../launcher.py` compiles and launches them."""
