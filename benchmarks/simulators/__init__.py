"""The sides of `benchmarks.simulation`. Each is run with the folder of the tasks."""
