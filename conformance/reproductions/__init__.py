"""Scripts that show a fault without the rest of the check."""
