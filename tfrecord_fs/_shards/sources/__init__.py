"""What a `source` argument names: its files, their numbered records, and views of those."""
