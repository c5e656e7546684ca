"""The typed record, its folder, which records belong together, and their verdicts."""
