"""One module per source format, each yielding Arrow batches for the one writer."""
