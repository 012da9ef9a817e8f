"""The public functions that store and export indexes."""
