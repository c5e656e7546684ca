"""The figures: a painter for each kind, their common style, and `drawing`, which saves them."""
