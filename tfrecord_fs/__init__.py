"""TFRecord files in any fsspec store as a list and as a table, without TensorFlow."""
