from looptap_plugin import TraceHandler, option


class OldHandler(TraceHandler):
    word: str = option("steps", "What it counts.")

    def on_window(self, window):
        self.info(f"{sum(window.columns['is_step'])} {self.word}")
