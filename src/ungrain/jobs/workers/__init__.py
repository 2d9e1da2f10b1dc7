"""Where a job runs: this process, one process a device, or a Dask cluster."""
