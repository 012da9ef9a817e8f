"""Compares the records of two sources."""
