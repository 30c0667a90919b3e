"""The machinery of NUTS and VI."""
