"""JSON for people to read and to diff."""

import json
import re

import msgspec

# Only a real line break starts a match, and no JSON string holds one.
_NUMBERS = re.compile(r"\[\n[-+.,\de\s\[\]]*\]")


def render(document: msgspec.Struct) -> str:
    """One member a line, except that a list of numbers stays on one."""
    plain = msgspec.to_builtins(document, enc_hook=repr, str_keys=True)
    text = json.dumps(plain, indent=1, ensure_ascii=False)
    return _NUMBERS.sub(lambda found: "".join(found[0].split()), text) + "\n"
