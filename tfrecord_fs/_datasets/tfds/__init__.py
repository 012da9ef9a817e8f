"""TensorFlow Datasets folders as decoded examples, in both directions."""
