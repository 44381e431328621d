"""Blocks in memory, in mapped files or at URLs; saved folders; and atomic outputs. Nothing here imports Dask."""
