"""Converts TensorFlow's serialized tensors and elements to and from NumPy, without I/O."""
