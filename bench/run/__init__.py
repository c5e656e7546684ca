"""From jobs to records: back ends, progress and the cache."""
