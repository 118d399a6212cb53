"""Known faults: the file that records them, and how a run is compared with it."""
