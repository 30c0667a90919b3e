"""What the data up to a cutoff can say, on the real data and on replicates."""
