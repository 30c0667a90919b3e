"""The kinds of outcome, bound to rows of data. `base` says what each kind gives."""
