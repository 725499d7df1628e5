"""The public `from_*` calls, each of which joins a source to the one writer."""
