"""The connectors of TensorFlow Datasets, which say how arrays, pictures and labels are stored."""
