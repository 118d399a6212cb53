"""The `Report`, and every output, each rendered from it alone."""
