"""What follows from one PyMC distribution at each row, for any kind that is made of such."""
