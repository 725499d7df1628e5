"""Looking at a federation: statistics, plots and the notebook view."""
