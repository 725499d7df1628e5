"""TFF's public datasets: one small description of each, and one way to download and convert."""
