"""Methods on saved checkpoints: `average`, `compare` and `soup`, and what they share."""
