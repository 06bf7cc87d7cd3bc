"""Running an algorithm over shards of rows: in memory, streamed, or on Dask."""
