"""Every public call and command, on five models at three sizes: ``python -m benchmarks.calls``."""
