"""What follows from one estimate: standard errors, intervals, information and prediction."""
