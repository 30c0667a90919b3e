"""Uses of other libraries' private names. `tests/test_compat.py` fails if one of them changes."""
