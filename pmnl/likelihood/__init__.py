"""A model and its data together: as a `pm.Model`, and as an objective with derivatives."""
