"""One file for each method, and the one optimiser that they share."""
