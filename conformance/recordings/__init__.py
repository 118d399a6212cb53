"""Runs that were recorded elsewhere (RUN-1): their files, and how they enter the checks."""
