"""Scores, deduplicates, splits and saves the records of a view, without copying them."""
