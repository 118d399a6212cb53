"""`alphabar explain`: the text behind a fault's id or a requirement's."""

import difflib
import re
import textwrap

from alphabar import spec

from .diagnosis.faults import FAULTS
from .errors import CannotRun
from .ops import OPS, OTHER_CHECKS, requirement_of

_HEADING = re.compile(r"#+ +(?:([A-Z]+-\d+): *)?(.*)")


def requirements() -> dict[str, tuple[str, str]]:
    """Each requirement's title and text, by its id. Its section runs to the next heading."""
    found: dict[str, tuple[str, list[str]]] = {}
    for path in sorted(spec.ROOT.glob("*.md")):
        lines: list[str] = []
        fenced = False
        for line in path.read_text(encoding="utf-8").splitlines():
            fenced ^= line.startswith("```")
            if not fenced and (heading := _HEADING.fullmatch(line)):
                lines = []
                if heading[1]:
                    found[heading[1]] = (f"{heading[2]} (spec/{path.name})", lines)
            else:
                lines.append(line)
    return {name: (title, "\n".join(lines).strip("\n")) for name, (title, lines) in found.items()}


def _index() -> str:
    faults = [f"  {fault.id:22}{fault.summary}" for fault in FAULTS.values()]
    titles = [f"  {name:22}{title}" for name, (title, _) in requirements().items()]
    return "\n".join(["Faults", *faults, "", "Requirements", *titles])


def explain(name: str | None = None) -> str:
    """With no name, a list of all ids. A finding's id, or an operation's name, stands for what it breaks."""
    if name is None:
        return _index()
    bare = name.strip().rpartition("/")[2].lower()
    if fault := FAULTS.get(bare.replace("_", "-")):
        return "\n\n".join(textwrap.fill(text, 80) for text in (f"{fault.id}: {fault.summary}", fault.advice))
    op = bare.partition("-")[0]
    sections = requirements()
    wanted = bare.upper()
    if wanted not in sections and (op in OPS or op in OTHER_CHECKS):
        wanted = requirement_of(op)[0]
    if wanted in sections:
        title, text = sections[wanted]
        return f"{wanted}: {title}\n\n{text}"
    spellings = {each.lower(): each for each in (*FAULTS, *sections)}
    near = [spellings[each] for each in difflib.get_close_matches(bare, spellings, cutoff=0.5)]
    hint = f"Did you mean {' or '.join(near)}? " if near else ""
    raise CannotRun(
        f"{name!r} is neither a fault nor a requirement. {hint}`alphabar explain` lists them all."
    )
