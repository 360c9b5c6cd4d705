"""Runs on Dask workers that share no disk with the client."""
