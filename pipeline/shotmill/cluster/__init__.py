"""Dask workers: starting them, checking them, and keeping them busy."""
