"""Holds answers to the oracle, under the conventions that fit them best."""
