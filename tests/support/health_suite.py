"""The loops of tests/loops/faulty.cpp and healthy.cpp, and what a report should say of them."""

import json
from dataclasses import dataclass

from mistake_suite import MISTAKES, RANK_MISTAKES

TRAINING_KINDS = {"loss_spike", "diverged", "no_gradient", "gradient_size", "dead_units", "nan"}
TRAINING_KINDS |= {each.rule for each in (MISTAKES | RANK_MISTAKES).values()}


@dataclass
class Fault:
    kind: str
    steps: range
    module: str | None = None

    def is_named_by(self, findings):
        """By one finding, and as more than a note."""
        serious = [f for f in findings if f["severity"] != "note" and f["kind"] in TRAINING_KINDS]
        # Whether a model gets over a spike depends on the seed.
        kinds = {self.kind, "diverged"} if self.kind == "loss_spike" else {self.kind}
        return (
            len(serious) == 1
            and serious[0]["kind"] in kinds
            and serious[0]["step"] in self.steps
            and self.module in (None, serious[0].get("module"))
        )


FAULTS = {
    "unscaled_batch": Fault("loss_spike", range(150, 151)),
    "swapped_labels": Fault("loss_spike", range(220, 221)),
    "rate_for_one_step": Fault("loss_spike", range(101, 103)),
    "rising_rate": Fault("diverged", range(80, 200)),
    "high_rate": Fault("diverged", range(1, 5)),
    "logits_for_nll": Fault("loss_input", range(1)),
    "unused_layer": Fault("no_gradient", range(1), "mixer"),
    "detach": Fault("no_gradient", range(1), "encoder"),
    "rounding": Fault("no_gradient", range(1), "encoder"),
    "late_zero_grad": Fault("call_order", range(1)),
    "deep_sigmoids": Fault("gradient_size", range(300), "0"),
    "chaotic_rnn": Fault("gradient_size", range(300)),
    "dead_channels": Fault("dead_units", range(1), "3"),
    "dead_layer": Fault("dead_units", range(30, 51), "mixer"),
}

SOUND = [
    "clipped_lstm",
    "cnn",
    "folds",
    "frozen_layers",
    "gan",
    "hinge_at_zero",
    "memorising",
    "q_learning",
    "reinforce",
    "several_heads",
    "single_examples",
    "summed_loss",
    "transformer",
    "warm_restarts",
]


def report_on(box, name, seed, *settings, program="loops"):
    """Under the built-in config."""
    settings = ("output_dir=.", "run_name=r", "if_exists=overwrite", f"seed={seed}", *settings)
    flags = [word for setting in settings for word in ("--set", setting)]
    steps = 300 if name.startswith("faulty") else 600
    box.run("looptap", "run", *flags, "--", program, name, steps, "unseeded")
    return json.loads(box.run("looptap", "report", "r", "--json").stdout)
