"""Write a looptap plugin in Python. See docs/python-plugins.md.

A plugin is a file NAME.py in `plugin_paths`, with a class that derives from one of these. This
package needs neither torch nor the rest of looptap, so it serves C++ programs too.
"""

from looptap_plugin._callback import Callback, Logger, State
from looptap_plugin._handler import FileHandler, TraceHandler, Window
from looptap_plugin._plugin import OptionError, Plugin, RunInfo, Timestamp, option
from looptap_plugin._rule import Rule
from looptap_plugin._schedule import Action, Schedule
from looptap_plugin._speed_up import Candidate, SpeedUp

__all__ = ["Action", "Callback", "FileHandler", "Logger", "OptionError", "Plugin", "Rule"]
__all__ += ["RunInfo", "Schedule", "State", "Timestamp", "TraceHandler", "Window", "option"]
__all__ += ["Candidate", "SpeedUp"]
