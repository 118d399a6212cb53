"""Imports run one way, as docs/extending.md lays them out. Those inside functions count too."""

import ast
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each may import only from its own folder and from those before it.
FOLDERS = ["spec", "backends", "conformance", "bench", "api"]
CHECKER = """
    errors limits files dtypes conventions oracle methods ops libraries subjects plan reports baselines facts
    compare traces observe diagnosis reproductions checks findings recordings pipeline summary helper runner
    outputs entry pytest_plugin explain exports generate
""".split()  # noqa: SIM905


def imports(folder):
    """Each module of a folder with each name that it imports from alphabar, both as lists of parts."""
    for path in sorted((ROOT / folder).rglob("*.py")):
        module = list(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package, prefix = ".".join(["alphabar", *module[:-1]]), []
                if isinstance(node, ast.ImportFrom):
                    prefix = [importlib.util.resolve_name("." * node.level + (node.module or ""), package)]
                for alias in node.names:
                    top, *rest = ".".join([*prefix, alias.name]).split(".")
                    if top == "alphabar":
                        yield module, rest if rest[:1] and rest[0] in FOLDERS else ["api", *rest]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_those_before_it(folder):
    allowed = [folder] if folder == "backends" else FOLDERS[: FOLDERS.index(folder) + 1]
    assert [pair for pair in imports(folder) if pair[1][0] not in allowed] == []


def test_so_does_each_part_of_the_checker():
    inner = [(module, name) for module, name in imports("conformance") if name[0] == "conformance"]
    assert len(inner) > 100
    assert [
        (module, name) for module, name in inner if CHECKER.index(name[1]) > CHECKER.index(module[1])
    ] == []


def test_only_the_code_that_runs_subjects_knows_the_backends():
    users = {module[1] for module, name in imports("conformance") if name[0] == "backends"}
    assert users == {"libraries", "recordings", "subjects"}


def test_only_the_observer_calls_the_subject():
    callers = {module[1] for module, name in imports("conformance") if name[1:3] == ["subjects", "driver"]}
    assert callers == {"observe", "runner"}
