"""Everything between a job and its numbers: train, select, evaluate."""
