"""The only code that drives Dask: clusters, shards and tile jobs."""
