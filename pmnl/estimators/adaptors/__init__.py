"""From a model's objective to the search, and from where that ends to a verdict."""
