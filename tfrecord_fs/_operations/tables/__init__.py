"""TFRecord files as Arrow tables and pandas frames, and back."""
