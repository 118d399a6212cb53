"""The report: what `--json` writes and `alphabar.check` returns, with the records that it is made of."""

from . import terminal, wording
from .records import (
    FORMAT,
    Change,
    Configuration,
    Coverage,
    Curve,
    Difference,
    Finding,
    Grade,
    LevelCurve,
    Results,
    Site,
    SubjectReport,
    Value,
    Verdict,
    Worst,
    value,
)

__all__ = [
    "FORMAT", "Change", "Configuration", "Coverage", "Curve", "Difference", "Finding", "Grade", "LevelCurve",
    "Report", "Site", "SubjectReport", "Value", "Verdict", "Worst", "value",
]  # fmt: skip


class Report(Results, kw_only=True):
    """The results of a run. As text it is what the command prints."""

    def __str__(self) -> str:
        return terminal.render(self).plain

    def __repr__(self) -> str:
        """Short, since pytest cuts it at 240 characters."""
        return f"<Report: {wording.gist(self)}>"
