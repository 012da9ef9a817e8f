"""Conversion between TFRecord, Parquet and JSON Lines."""
