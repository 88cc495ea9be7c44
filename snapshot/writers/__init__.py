"""Running a pipeline while storing what it yields: shards, records of work, claims, workers and bundles."""
