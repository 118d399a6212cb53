"""A run of a sampler as data, and what can be read from it: its weights, its levels and its method."""
