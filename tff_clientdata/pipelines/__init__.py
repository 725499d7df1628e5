"""Steps that run a user's NumPy function over all examples, once, and give static data."""
