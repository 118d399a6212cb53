"""Finds the spec's files: the normative text, the JSON Schemas and the golden vectors."""

from pathlib import Path

VERSION = "1.2"
ROOT = Path(__file__).parent
SCHEMAS = ROOT / "schemas"
VECTORS = ROOT / "vectors"
