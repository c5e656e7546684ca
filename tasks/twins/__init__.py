"""Training on data sets that differ in one example, to measure stability."""
