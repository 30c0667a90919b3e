"""From a PyTensor graph to scalar expressions."""
