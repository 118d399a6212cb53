"""Splits a command as the platform's shell would."""

import os
import shlex
import sys


def words(command: str) -> list[str]:
    """Raises `ValueError` for a quote that is not closed."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":  # there a backslash and an apostrophe are parts of a path
        lexer.escape, lexer.quotes = "", '"'
    return list(lexer)


def anchored(command: str) -> list[str]:
    """Its words, with the files among them named in full, so that it runs from any folder."""
    return [os.path.abspath(word) if os.path.isfile(word) else word for word in words(command)]
