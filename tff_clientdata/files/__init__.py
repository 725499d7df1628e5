"""Files of any format: locks, staged writes, temporary folders and downloads."""
