"""Every output, each rendered from a `Report` alone."""
