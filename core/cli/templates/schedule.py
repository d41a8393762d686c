"""A schedule says what to do with each step of a Python loop.

To see it without training: looptap schedule CONFIG --batches 30
"""

from looptap_plugin import Action, Schedule, Timestamp, option


class MyPlugin(Schedule):
    """Records one step in every so many."""

    # An option is a typed field.
    every: int = option(10, "Steps from one recorded step to the next.", min=1)

    def action(self, timestamp: Timestamp) -> Action:
        # The other actions are WARMUP and ACTIVE, which both leave the window open.
        return Action.ACTIVE_AND_SAVE if timestamp.batch % self.every == 0 else Action.SKIP
