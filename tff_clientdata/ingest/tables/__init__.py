"""Readers of tables: one module per format, and the rules that turn columns into features."""
