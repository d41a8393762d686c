"""Our own rules.

A check judges a run's facts in a process of its own: while the job runs, when it ends, or from its
folder later. It may have several rules.
"""

from looptap_plugin import Rule, option


class MyPlugin(Rule):
    """The loss hardly falls.

    The last loss is not a tenth below the first, so the model learns little.
    """

    id = "my_plugin"
    severity = "warning"
    needs = ("losses",)
    wrong = "optimizer = torch.optim.SGD(model.parameters(), 1e-9)"
    right = "optimizer = torch.optim.SGD(model.parameters(), 1e-2)"

    # An option is a typed field. A config sets it under checks.rules.my_plugin.
    fall: float = option(0.1, "The least share by which the loss must fall.", min=0)

    def judge(self) -> None:
        # A topic is one that looptap derives, any JSON file in the run folder, or a callback's.
        losses = [each for each in self.read("losses") if each["name"] == "loss"]
        if not losses:
            self.not_seen("no metric is named `loss`")
            return
        first, last = losses[0]["value"], losses[-1]["value"]
        if not last <= first - self.fall * abs(first):
            self.report(
                f"the loss went only from {first:.4g} to {last:.4g}",
                "Try a higher learning rate.",
                waits_for_end=True,  # else a running job logs it, when the loss may yet fall
                step=losses[-1]["step"],
            )
