"""Reading, checking, averaging and writing the checkpoints that trainers leave."""
