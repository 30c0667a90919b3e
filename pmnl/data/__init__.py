"""The rows of a table: their layout, groupings and doses."""
