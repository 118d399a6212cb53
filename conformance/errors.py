"""The one error that means "could not run", which is exit status 2."""


class CannotRun(Exception):
    """Bad usage, a bad input file, or a subject that cannot be loaded. The message is for the user."""
