"""What each edition of the cases changed, so that a baseline outlives the release that wrote it.

To add a case, or judge one differently, start a new edition and list a part of its sites' keys here.
"""

from msgspec.structs import replace

from ..reports.report import Site

_CHANGED = {2: ("-further", "/decoder", "/against-timesteps", "| draws |", "| repeated |")}
EDITION = max(_CHANGED)


def comparable(sites: list[Site], edition: int) -> list[Site]:
    """These sites, as far as a baseline of that edition can speak of them."""
    changed = [mark for since, marks in _CHANGED.items() if since > edition for mark in marks]
    kept = [site for site in sites if not any(mark in site.key for mark in changed)]
    # In edition 1 an estimate had no signature.
    return [replace(site, signature=[]) if edition == 1 and site.estimated else site for site in kept]
