"""Records as lists of items, and batches of them for training."""
