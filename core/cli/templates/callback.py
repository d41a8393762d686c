"""A callback reacts to the events of a Python loop. If it raises, it is switched off."""

from looptap_plugin import Callback, Logger, State, option


class MyPlugin(Callback):
    """Prints the progress of training, and logs the size of the weights."""

    # An option is a typed field.
    every: int = option(10, "Steps from one line to the next.", min=1)

    # Name a method after its event: batch_start, after_backward, epoch_end and so on.
    def batch_end(self, state: State, logger: Logger) -> None:
        if state.timestamp.batch % self.every != 0:
            return
        self.info(f"{state.timestamp.batch} steps done, loss {state.loss}")
        if state.model is not None:
            squares = sum(each.detach().square().sum() for each in state.model.parameters())
            logger.log_metrics({"weight_norm": squares**0.5})
