"""Turns records and items into the arrays of a batch."""
