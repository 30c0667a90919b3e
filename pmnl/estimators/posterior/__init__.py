"""What samplers explore: the posterior, and the modes that the optimiser finds in it."""
