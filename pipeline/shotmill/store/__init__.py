"""The Zarr stores of sweeps and studies."""
