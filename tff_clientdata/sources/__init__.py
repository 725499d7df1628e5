"""`Source`, the one way that examples are read, with its backends and views. No TensorFlow."""
