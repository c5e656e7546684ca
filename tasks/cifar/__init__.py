"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009)."""
