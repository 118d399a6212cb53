"""Putting cases to one configuration of a subject, and the record of what came of them."""
