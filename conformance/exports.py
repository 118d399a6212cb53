"""`alphabar init` and `alphabar vectors`: copies of files that ship in the package."""

import os
from pathlib import Path

from alphabar import spec

from .errors import CannotRun
from .files import write_atomically

TEMPLATES = Path(__file__).with_name("templates")


def write_subject(path: Path, template: str) -> None:
    """Write a subject to fill in. It never replaces a file."""
    sources = {each.name.removesuffix(".py.txt"): each for each in sorted(TEMPLATES.glob("*.py.txt"))}
    if template not in sources:
        raise CannotRun(f"the template must be {' or '.join(sources)}, not {template!r}")
    if os.path.lexists(path):
        raise CannotRun(f"{path} exists, and was left as it is. Give another name: alphabar init FILE")
    if path.suffix != ".py":
        raise CannotRun(f"a subject is a Python file, so its name must end in .py; got {path}")
    write_atomically(path, sources[template].read_bytes())


def write_spec(folder: Path, force: bool = False) -> int:
    """Copy the spec's text, schemas and vectors into `folder`, and return how many files they are."""
    sources = [*spec.ROOT.glob("*.md"), *spec.SCHEMAS.glob("*.json"), *spec.VECTORS.glob("*.json")]
    copies = {folder / each.relative_to(spec.ROOT): each.read_bytes() for each in sorted(sources)}
    try:
        stale = [path for path, data in copies.items() if not path.exists() or path.read_bytes() != data]
    except OSError as error:
        raise CannotRun(f"cannot read {error.filename}: {error.strerror}") from error
    if not force and (differing := [str(path) for path in stale if path.exists()]):
        raise CannotRun(
            f"nothing was written, since these files differ from spec {spec.VERSION}: "
            f"{', '.join(differing)}. Give another folder, or --force to replace them"
        )
    for path in stale:
        write_atomically(path, copies[path])
    return len(copies)
