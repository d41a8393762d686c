"""Module hooks, as the dynamic linker sees them."""

from consumer import check_every_forward_is_interposed
from harness import BUILD, profiler


def test_every_forward_of_this_libtorch_is_covered(box):
    check_every_forward_is_interposed(box, BUILD / "bin/hooked_training")


def test_losses_and_weights_are_bit_identical_with_hooks_unlinked_off_and_on(box):
    unlinked = box.run("unhooked_training").stdout
    assert len(set(unlinked.splitlines())) == 21
    assert box.run("hooked_training").stdout == unlinked
    hooked = box.train(profiler("always", hooks=True), program=["hooked_training"])
    assert hooked.stdout == unlinked
    assert "320 hook calls" in hooked.stderr  # 16 modules
    assert "no spans: attend.self_attn.out_proj (Linear)." in hooked.stderr
    assert len(box.merged().find("backward/stem.1 (BatchNorm2d)")) == 20


def test_a_program_that_hides_the_hooks_trains_and_is_told_when_it_asks_for_them(box):
    assert box.run("mislinked_training").stdout == box.run("unhooked_training").stdout
    error = box.train(profiler(), program=["mislinked_training"], status=1).stderr
    assert "--exclude-libs" in error
    assert "module_spans: false" in error
    box.train(profiler(), "profiler.module_spans=false", program=["mislinked_training"])
