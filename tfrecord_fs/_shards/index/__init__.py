"""Indexes: their format, building them, and where they are kept."""
