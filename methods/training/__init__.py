"""What runs inside a user's training loop."""
