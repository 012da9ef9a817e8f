"""Batches for training loops, and datasets made of other datasets."""
