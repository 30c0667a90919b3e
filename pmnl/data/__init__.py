"""Tables, and the layout of their rows."""
