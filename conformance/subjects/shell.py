"""Splits a command as the platform's shell would."""

import shlex
import sys


def words(command: str) -> list[str]:
    """Raises `ValueError` for a quote that is not closed."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":  # there a backslash and an apostrophe are parts of a path
        lexer.escape, lexer.quotes = "", '"'
    return list(lexer)
