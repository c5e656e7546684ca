"""What methods are made of: the kinds, the pool, the objective, BatchNorm and the registry."""
