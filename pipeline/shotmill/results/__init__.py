"""The Zarr store, and the datasets read from it."""
