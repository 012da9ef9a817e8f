"""Many files as one list of records."""
