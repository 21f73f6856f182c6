"""Benchmark sweeps: running them, explaining them, and comparing two."""
