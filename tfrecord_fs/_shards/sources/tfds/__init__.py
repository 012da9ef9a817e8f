"""Folders of TensorFlow Datasets as sources: their versions, splits and features."""
