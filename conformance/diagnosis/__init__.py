"""Names the cause of a failure from the numbers alone. `faults` is the catalogue."""
