"""Stored columns: Parquet copies of chosen features, beside the index of each shard."""
