"""Jobs made of many fits, on one runner."""
