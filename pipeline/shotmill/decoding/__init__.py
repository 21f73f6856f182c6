"""Sampling, decoding and counting shots, on a CPU or a GPU."""
