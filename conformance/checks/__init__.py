"""The checks. Each turns observations into facts, and none calls the subject."""
