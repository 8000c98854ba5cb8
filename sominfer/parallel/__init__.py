"""Parallel work, on Dask: which cluster runs it, and how its tasks are sent and gathered."""
