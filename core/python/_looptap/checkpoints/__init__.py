"""A script's state as the dict of a checkpoint. core/cpython/state.cpp calls these functions."""

import gc
import os
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.nn import Module
from torch.nn.parameter import is_lazy

from _looptap import native, runs
from _looptap.checkpoints import files, generators, parts
from _looptap.checkpoints.passes import Batch, Passes
from _looptap.checkpoints.resuming import Resuming

FORMAT = 1


class _RunState:
    def __init__(self) -> None:
        self.passes = Passes()
        self.resuming: Resuming | None = None
        self.resumed_at = 0
        self.schedulers: list[weakref.ref[Any]] = []
        # Of what checkpoints do not hold, by its id, which a later object may get too.
        self.first_progress: dict[int, tuple[weakref.ref[Any], int]] = {}
        self.last_own_part: dict[str, Any] = {}  # for an amendment


_states: weakref.WeakKeyDictionary[runs.OpenRun, _RunState] = weakref.WeakKeyDictionary()


def _state() -> _RunState:
    if runs.current is not None and runs.current not in _states:
        _states[runs.current] = _RunState()
    return _states[runs.current] if runs.current is not None else _RunState()


def _find_parts() -> parts.Parts:
    gc.collect()  # or a model that the script has dropped might be saved
    found = parts.Parts()
    _state().schedulers = [weakref.ref(each) for each in found.schedulers]
    return found


def _progress_of_the_rest(found: parts.Parts) -> Iterator[tuple[Any, int]]:
    """Each model and loader that checkpoints do not hold, and a number that rises as it changes."""
    for model in found.other_models:
        tensors = (*model.parameters(), *model.buffers())
        yield (
            model,
            sum(each._version for each in tensors if not is_lazy(each) and not each.is_inference()),
        )
    for batches in found.iterators:
        taken = batches._num_yielded
        is_waiting = batches._persistent_workers and taken == len(batches._index_sampler)
        if taken and batches not in _state().passes.iterators and not is_waiting:
            yield batches, taken


def _obstacles(found: parts.Parts, steps_done: int) -> Iterator[str]:
    state = _state()
    # A script may keep an iterator from a look at one batch. After one step, so has the loop.
    can_tell_a_look = state.passes.iterators or steps_done > state.resumed_at + 1
    for each, progress in _progress_of_the_rest(found):
        known, first = state.first_progress.get(id(each), (lambda: None, 0))
        is_known = known() is each
        if isinstance(each, Module):
            if is_known and progress != first:
                yield (
                    f"the weights of a {type(each).__name__} change, and no optimizer updates "
                    "them. Before the loop, add: looptap.watch_state(name, model)"
                )
        elif not (is_known and progress == 1 and can_tell_a_look):
            yield (
                "a data loader would start its epoch again. To carry on where it stopped, write: "
                "for batch in looptap.resumable(loader)"
            )
    if len(found.scalers) > 1:
        yield "the script has several GradScalers. Give each to looptap.watch_state"


def _state_dict_of(model: Module) -> dict[str, Any]:
    """Without the weights of lazy modules that have not run yet."""
    return {key: each for key, each in model.state_dict().items() if not is_lazy(each)}


def _weights_of(model: Module) -> Any:
    if any(type(part).__module__.startswith("torch.distributed.fsdp") for part in model.modules()):
        raise TypeError("it is sharded")  # and its state_dict() would wait for the other ranks
    return files.plain(_state_dict_of(model))


def _optimizers_of(found: parts.Parts, notes: dict[str, Any]) -> dict[str, Any]:
    section: dict[str, Any] = {}
    for optimizer in found.optimizers:
        kind = type(optimizer).__name__
        schedulers = found.schedulers_of(optimizer)
        try:
            saved = files.plain(optimizer.state_dict())
            saved["schedulers"] = {}
            for each in schedulers:
                saved["schedulers"][kind := type(each).__name__] = files.plain(each.state_dict())
        except (TypeError, RuntimeError) as error:
            notes.setdefault("inexact", f"the state of the {kind} cannot be saved: {error}")
            continue
        if len(saved["schedulers"]) < len(schedulers):
            notes.setdefault(
                "inexact",
                "an optimizer has several schedulers of one class. Give each to "
                "looptap.watch_state",
            )
        section[f"optimizer{len(section)}" if section else ""] = saved | {
            "type": type(optimizer).__name__,
            "number": parts.number_of(optimizer),
            "first_group": found.first_group_of(optimizer),
        }
    return section


def _has_diverged(weights: object) -> bool:
    """Only a NaN counts, since a buffer may be a mask of infinities."""
    if not isinstance(weights, torch.Tensor) or weights.layout != torch.strided:
        return False
    can_reduce = weights.is_floating_point() and weights.element_size() > 1 and weights.numel() > 0
    return can_reduce and not weights.is_meta and bool(weights.amax().isnan())


def _trained_part(found: parts.Parts, notes: dict[str, Any]) -> dict[str, Any]:
    try:
        weights = {name: _weights_of(model) for name, model in found.models.items()}
        tensors = files.plain(found.tensors)
    except TypeError as error:
        raise native.Error(
            f"a checkpoint cannot hold the script's model, since {error}. Remove the checkpoint "
            "plugin, and save with the script's own framework"
        ) from None
    whole = {"models": weights, "optimizers": _optimizers_of(found, notes), "tensors": tensors}
    for name in ("model", "optimizer"):
        if section := whole[f"{name}s"]:
            whole[name] = next(iter(section.values()))
    if found.scalers:
        whole["scaler"] = files.plain(found.scalers[0].state_dict())
    return whole


def _extras() -> dict[str, Any]:
    try:
        return {name: files.plain(each.state_dict()) for name, each in parts.given().extras.items()}
    except TypeError as error:
        raise native.Error(f"what watch_state was given cannot be saved: {error}") from None


def is_unmodified() -> bool:
    return "looptap" not in sys.modules


def check() -> None:
    found = _find_parts()
    if not found.models and not found.tensors:
        raise native.Error(
            "there are no weights to save; call looptap.watch(model) before the loop"
        )
    _trained_part(found, {})
    _extras()
    for prefix, model in found.models.items():
        if layers := generators.hidden_dropout(model, prefix):
            native.warn(
                f"{layers} will not resume exactly: cuDNN keeps the random state of its dropout "
                "where no checkpoint can reach it. For exact resumes, use one layer in each "
                "module, with Dropout modules between them"
            )
            break
    _state().first_progress = {
        id(each): (weakref.ref(each), n) for each, n in _progress_of_the_rest(found)
    }


def save(
    file: bytes, position: dict[str, Any], rank: int, notes: dict[str, Any], is_amendment: bool
) -> None:
    state = _state()
    found = _find_parts()
    if not is_amendment:
        state.last_own_part = {
            "looptap_format": FORMAT,
            "extra": _extras(),
            "loaders": state.passes.save(),
            "rng": generators.states(),
            "position": position,
        }
    whole = state.last_own_part | {"notes": notes}
    if rank == 0:
        whole |= _trained_part(found, notes)
        for obstacle in _obstacles(found, position["batch"]):
            notes.setdefault("inexact", obstacle)
        saved = (*whole["models"].values(), whole["tensors"])
        if count := sum(_has_diverged(each) for weights in saved for each in weights.values()):
            notes["non_finite_tensors"] = count
    files.write(file, whole)


def _load(reader: files.Reader, found: parts.Parts, is_resume: bool) -> Any:
    """Restores the weights, and returns all that the file holds."""
    outline = reader.outline
    places: dict[files.Place, Module] = {
        ("models", name): each for name, each in found.models.items()
    }
    problems = []
    targets: dict[files.Place, Any] = {}
    if "models" in outline:
        saved, ours = outline["models"].keys(), found.models.keys()
        problems += [f"the file lacks the model '{name}'" for name in ours - saved]
        problems += [
            f"the file has the model '{name}'; make it and its optimizer before the first call of "
            "looptap.position()"
            for name in (saved - ours if is_resume else ())
        ]
        targets["tensors",] = found.tensors
    else:
        keys = ("model", "state_dict", "model_state_dict")
        place = tuple(key for key in keys if isinstance(outline.get(key), dict))[:1]
        places = dict(zip([place], found.models.values(), strict=False))
    if is_resume:
        saved, extras = outline["extra"].keys(), parts.given().extras.keys()
        problems += [f"the file lacks the state '{name}'" for name in extras - saved]
        problems += [
            f"the file has the state '{name}'; give it to watch_state before the first call of "
            "looptap.position()"
            for name in saved - extras
        ]
    reader.refuse_if(problems)
    for place, model in places.items():
        reader.shape_lazy_weights(place, model.state_dict())
        targets[place] = _state_dict_of(model)
    for place, target in targets.items():
        problems += reader.check(place, target, place[1] if len(place) > 1 else "")
    reader.refuse_if(problems)
    outline = saved = None
    whole = reader.read(targets, keeps_rest=is_resume)
    # Most of the state dict is the model's own by now. This is for hooks and extra state.
    for place, model in places.items() if is_resume else ():
        model.load_state_dict(model.state_dict() | whole[place[0]][place[1]])
    return whole


def restore(file: bytes, rank_part: bytes, rank: int) -> tuple[dict[str, Any], str]:
    reader = files.Reader(file)
    if reader.outline.get("looptap_format", FORMAT + 1) > FORMAT:
        raise native.Error(f"{reader.name} is no checkpoint that this looptap can resume from")
    found = _find_parts()
    own = whole = _load(reader, found, is_resume=True)
    has_own = rank == 0 or os.path.exists(rank_part)
    if rank > 0 and has_own:
        own = torch.load(os.fsdecode(rank_part), map_location="cpu", weights_only=True)
    state = _state()
    state.resuming = Resuming(reader.name, whole, found)
    state.resumed_at = own["position"]["batch"]
    for name, extra in parts.given().extras.items():
        extra.load_state_dict(own["extra"][name])
    state.passes.restore(own["loaders"], state.resumed_at)
    if not has_own:
        note = f"there is no {os.fsdecode(rank_part)}, so this rank keeps its random numbers"
        return own["position"], note
    generators.set_states(own["rng"])
    return own["position"], ""


def load_weights(file: bytes) -> None:
    _load(files.Reader(file), _find_parts(), is_resume=False)


def count_changes(steps_done: int) -> int:
    state = _state()
    if state.resuming and steps_done > state.resumed_at:
        state.resuming.close()
        state.resuming = None
    return sum(getattr(each(), "last_epoch", 0) for each in state.schedulers)


def catch_up() -> None:
    """After a resume, restores what the script has made since."""
    if _states and (resuming := _state().resuming):
        resuming.catch_up()


def resumable(loader: Iterable[Batch], name: str, at: dict[str, Any]) -> Iterator[Batch]:
    return _state().passes.iterate(loader, name, at)
