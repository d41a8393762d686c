from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

from looptap_plugin._plugin import Plugin

Severity = Literal["error", "warning", "note"]


class Rule(Plugin):
    """Judges a run's facts. The rules of one file are a check.

    `looptap explain` prints a rule's docstring, whose first line is its summary.
    """

    id: ClassVar[str] = ""  # by default, high_loss for a class HighLoss
    severity: ClassVar[Severity] = "warning"
    needs: ClassVar[Sequence[str]] = ()  # without these topics, the rule is not seen
    group: ClassVar[str] = ""  # with "training", the verdict `sound` depends on it
    causes: ClassVar[Sequence[str]] = ()  # the rules whose findings this one's explains
    wrong: ClassVar[str] = ""  # a loop that it finds fault with
    right: ClassVar[str] = ""  # that loop, mended

    _read: Callable[[str], list[dict[str, Any]]]

    def judge(self) -> None:
        raise NotImplementedError

    def read(self, topic: str) -> list[dict[str, Any]]:
        """The facts of a topic, in order."""
        return self._read(topic)

    def report(
        self,
        text: str,
        advice: str = "",
        *,
        severity: Severity | None = None,
        waits_for_end: bool = False,
        **evidence: Any,
    ) -> None:
        """Adds a finding. A running job does not log one that `waits_for_end`.

        The evidence `step` marks the page's charts, and `module` lets a config ignore the finding.
        """
        self._tell("report", text, advice, severity or self.severity, waits_for_end, evidence)

    def not_seen(self, why: str) -> None:
        """Says that the facts do not suffice, so that the rule does not count as passed."""
        self._tell("not_seen", why)
