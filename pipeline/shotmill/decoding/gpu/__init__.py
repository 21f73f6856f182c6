"""The GPU backend: CUDA kernels, their layouts and launchers. Layouts need no CuPy."""
