"""What the methods that integrate random effects out have in common."""
