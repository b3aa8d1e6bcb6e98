"""What a check has found."""

import dataclasses
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Severity = Literal["error", "warning"]
_WIDTH = 100


@dataclass(frozen=True)
class Finding:
    """An error is a fault beyond reasonable doubt. A warning may be meant."""

    severity: Severity
    fault: str
    message: str
    cure: str

    def __str__(self) -> str:
        fact = _wrap(f"{self.severity} [{self.fault}]: {self.message}")
        return fact + "\n" + _wrap(f"  Cure: {self.cure}")


@dataclass(frozen=True)
class Report:
    """Made by `check`. Print it to read it."""

    findings: list[Finding]
    #: What could not be examined, and why.
    skipped: list[str]
    episodes: int
    steps: int
    #: Of the simulator alone, without the check's own time.
    steps_per_s: float

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any]) -> "Report":
        fields = {field.name: summary[field.name] for field in dataclasses.fields(cls)}
        return cls(**{**fields, "findings": [Finding(**each) for each in summary["findings"]]})

    def to_summary(self) -> dict[str, Any]:
        """As JSON values."""
        return {**dataclasses.asdict(self), "ok": self.ok}

    def __str__(self) -> str:
        errors = sum(finding.severity == "error" for finding in self.findings)
        verdict = (
            f"{counted(errors, 'error')} and {counted(len(self.findings) - errors, 'warning')} in "
            f"{counted(self.episodes, 'episode')} and {counted(self.steps, 'step')}, "
            f"at {self.steps_per_s:,.0f} steps/s."
        )
        skipped = [_wrap(f"not examined: {each}") for each in self.skipped]
        return "\n".join([*map(str, self.findings), *skipped, verdict])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _wrap(text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
