"""A run's report, as values and as a page."""

import dataclasses
import html
import json
import subprocess
from pathlib import Path
from typing import Any

from _looptap import PREFIX, native


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: str  # the id of its rule
    severity: str
    text: str
    advice: str
    evidence: dict[str, Any] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """`facts` is all that `looptap report --json` prints."""

    verdict: str
    findings: list[Finding]
    checks: dict[str, str]
    page: Path
    facts: dict[str, Any]
    _html: str

    @staticmethod
    def of(folder: Path) -> "Report":
        command = [str(PREFIX / "bin/looptap"), "report", "--json", str(folder)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if not done.stdout:  # with a gate, it also fails for a run that it has judged
            raise native.Error(f"the run has no report: {done.stderr.decode(errors='replace')}")
        facts = json.loads(done.stdout)
        findings = []
        for each in map(dict, facts["findings"]):
            kind, severity, text = (each.pop(key) for key in ("kind", "severity", "text"))
            findings.append(Finding(kind, severity, text, each.pop("advice", ""), each))
        page = Path(facts["report"])
        markup = page.read_text(encoding="utf-8")
        return Report(facts["verdict"], findings, facts["checks"], page, facts, markup)

    def __repr__(self) -> str:
        lines = (f"- {each.severity}: {each.text} [{each.kind}]" for each in self.findings)
        return "\n".join([f"The verdict is `{self.verdict}`. The page is {self.page}.", *lines])

    def _repr_html_(self) -> str:
        # In a frame, so that its styles and scripts and the notebook's stay apart.
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self._html)}" title="looptap '
            'report" style="width:100%;height:720px;border:0;resize:vertical"></iframe>'
        )
