"""Parameter declarations, their priors, and the transforms that free them of constraints."""
