"""Training data in shards: one in this process, or one on each worker of a Dask cluster."""
