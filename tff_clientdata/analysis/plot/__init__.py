"""Plots of a federation, with matplotlib.

A plot with one panel draws on `ax=`, or on a new figure, and returns the `Axes`. A plot with
several returns the `Figure`. Ids, names and labels are drawn as they are, never as mathtext or TeX.
"""

from tff_clientdata.analysis.plot.grid import images
from tff_clientdata.analysis.plot.mixes import compare, labels, partitioners
from tff_clientdata.analysis.plot.scored import scores
from tff_clientdata.analysis.plot.sizes import client_sizes

__all__ = ["client_sizes", "compare", "images", "labels", "partitioners", "scores"]
