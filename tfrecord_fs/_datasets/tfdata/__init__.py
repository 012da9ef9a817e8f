"""Reads and writes the folders that `tf.data.Dataset.save` writes."""
