"""TensorFlow's tensors and elements, to and from NumPy. Nothing here does I/O."""
