"""Sound programs of many families, mostly through public libraries, get no warning on training."""

import json
import sys

import pytest
from health_suite import TRAINING_KINDS
from scripts import SCRIPTS, observed

sys.path.insert(0, str(SCRIPTS))
from sound_programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gets_no_warning(box, binding_cache, name):
    command = observed([sys.executable, SCRIPTS / "sound_programs.py", name])
    assert "RESULT" in box.run(*command, LOOPTAP_CACHE_DIR=binding_cache).stdout
    facts = json.loads(box.run("looptap", "report", "r", "--json").stdout)
    found = [each for each in facts["findings"] if each["kind"] in TRAINING_KINDS]
    assert [each["text"] for each in found if each["severity"] != "note"] == []
    # That rule needs an optimizer, and the language model updates its weights by hand.
    assert set(facts["not_seen"]) == ({"no_gradient"} if name == "word_lm" else set())
