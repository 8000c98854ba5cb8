"""The Zarr store of features."""
