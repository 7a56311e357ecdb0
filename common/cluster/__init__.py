"""Running a stage's tasks in this process or on a Dask cluster."""
