"""pmnl beside its peers. Run ``python -m benchmarks [names]`` from the repository's root."""
