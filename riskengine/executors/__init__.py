"""Where tasks run: in this process, on Dask workers, or on MPI ranks."""
