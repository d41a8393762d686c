"""Holds what looptap infers of the loops in tests/loops against what they say themselves."""

import json

from harness import json_lines

# How many steps each loop makes in a test.
STEPS = {
    "accumulate": 10,
    "actor_and_critic": 20,
    "adam_then_lbfgs": 35,
    "by_hand": 40,
    "data_loader": 30,
    "data_loader_with_workers": 30,
    "evaluation": 30,
    "functional": 40,
    "gan_by_hand": 20,
    "language_model": 20,
    "physics_informed": 30,
    "plain": 40,
    "ppo": 32,
    "pretraining": 60,
    "reinforce": 20,
    "remote_environment": 30,
    "replaced_tensors": 40,
    "set_data": 40,
    "simulator": 40,
    "slow_loader": 20,
    "slow_loader_with_metric": 20,
    "splatting": 40,
    "tensor_simulator": 30,
    "own_optimizer": 40,
    "wgan": 20,
    "wgan_generator_first": 20,
}


class Observed:
    """One loop's run under the built-in config."""

    def __init__(self, box, program, name, steps, *settings, looptap="looptap"):
        settings = ("output_dir=.", "run_name=r", "if_exists=overwrite", *settings)
        flags = [word for setting in settings for word in ("--set", setting)]
        result = box.run(looptap, "run", *flags, "--", program, name, steps)
        self.output, self.errors = result.stdout, result.stderr
        self.report = json.loads(box.run(looptap, "report", "r", "--json").stdout)
        self.findings = {each["kind"]: each for each in reversed(self.report["findings"])}
        metrics = box / "r/metrics.jsonl"
        lines = json_lines(metrics) if metrics.exists() else []
        lines = [
            line for line in lines if not line["name"].startswith(("lr-", "throughput/", "time/"))
        ]
        self.losses = sorted((line["step"], line["name"], line["value"]) for line in lines)

    def true_losses(self):
        rows = (line.split() for line in self.output.splitlines())
        return sorted((int(step), name, float(value)) for step, name, value in rows)

    def true_shares(self):
        seconds = json.loads(self.errors.split("truth: ")[1].splitlines()[0])
        return {share: each / sum(seconds.values()) for share, each in seconds.items()}


def check_steps_and_losses(box, program, name, **options):
    run = Observed(box, program, name, STEPS[name], **options)
    assert run.report["steps"] == STEPS[name]
    assert run.losses == run.true_losses()
    return run
