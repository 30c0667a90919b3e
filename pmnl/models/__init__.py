"""`Model`: declarations, and the graph traced from formulas written for one row."""
