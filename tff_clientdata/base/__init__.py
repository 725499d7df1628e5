"""What every other package uses: errors, limits, seeds, nests, argument checks and progress."""
