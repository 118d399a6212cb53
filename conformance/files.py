"""Reads users' JSON files, and writes files whole or not at all."""

import json
import os
import shutil
import uuid
from pathlib import Path

import msgspec

from .errors import CannotRun
from .limits import MAX_FILE_BYTES


def read_json[T](path: Path, kind: type[T], what: str) -> T:
    """Read `path` as `kind`. `what` names it in errors, as in "a baseline"."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise CannotRun(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for {what}")
        return msgspec.convert(json.loads(content), kind)
    except OSError as error:
        raise CannotRun(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise CannotRun(f"{path} is not {what}: {error}") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader of `path` sees the old content or the new, never a part."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():  # a device or a pipe, which must not be replaced
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".alphabar-{uuid.uuid4().hex}")
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror}") from error
