"""The Python API over Dask data frames. Dask does all the scheduling."""
