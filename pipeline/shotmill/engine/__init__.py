"""Running a sweep: its spec, its cluster, and the batches between them."""
