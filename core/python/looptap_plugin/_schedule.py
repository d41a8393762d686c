import enum

from looptap_plugin._plugin import Plugin, Timestamp


class Action(enum.IntEnum):
    SKIP = 0
    WARMUP = 1
    ACTIVE = 2
    ACTIVE_AND_SAVE = 4  # record, and then close the window


class Schedule(Plugin):
    """Chooses the steps to record. It runs on the loop's thread, and so needs a Python loop."""

    def action(self, timestamp: Timestamp) -> Action:
        """It may be asked about one step twice, so go by `timestamp` and count no calls."""
        raise NotImplementedError
