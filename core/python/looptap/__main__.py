"""`python -m looptap` is the command, with this Python for its scripts and plugins."""

import os
import sys

from _looptap import PREFIX

os.environ.setdefault("LOOPTAP_INTERPRETER", sys.executable)
os.execv(PREFIX / "bin/looptap", ["looptap", *sys.argv[1:]])
