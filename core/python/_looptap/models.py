"""Finds a script's models, and describes them to the binding."""

import gc
import inspect
import itertools
import sys
import time
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import Module
from torch.utils.data import dataloader

from _looptap import compiling, native

# As bridge::ScriptModel: each module, its class, whether it has a forward, its parameters, its
# buffers, its children, and whether it is TorchScript.
Description = list[tuple[Any, ...]]


def with_subclasses(base: type) -> set[type]:
    found, waiting = {base}, [base]
    while waiting:
        new = set(type.__subclasses__(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def wrapper_classes() -> dict[type, str]:
    """Those that only run the module that they hold, and the name that it has there."""
    names: dict[type, str] = {torch.nn.parallel.DistributedDataParallel: "module"}
    names[torch.nn.DataParallel] = "module"
    # Not from its module, which has no such name yet while the class is being made.
    for each in type.__subclasses__(Module):
        if (each.__module__, each.__name__) == ("torch._dynamo.eval_frame", "OptimizedModule"):
            names[each] = "_orig_mod"
    return {each: name for base, name in names.items() for each in with_subclasses(base)}


def tap_classes() -> None:
    native.tap_modules(Module, with_subclasses(Module), wrapper_classes())
    native.tap_loaders(
        with_subclasses(dataloader.DataLoader), with_subclasses(dataloader._BaseDataLoaderIter)
    )


def tap_new_classes() -> None:
    """Python gives each new class its own function for calls."""

    @compiling.wholly_uncompiled
    def init_subclass(new: type, /, **keywords: Any) -> None:
        super(Module, new).__init_subclass__(**keywords)  # type: ignore[misc]
        native.tap_modules(Module, [new], wrapper_classes())

    Module.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment]
    tap_classes()


def _parts(module: Module, kind: str) -> dict[str, Any]:
    """Not through its methods, which a class may override, and which fail while it is made."""
    return {name: part for name, part in vars(module).get(kind, {}).items() if part is not None}


def _learn_shards(tensors: Iterable[torch.Tensor]) -> None:
    sharded = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    if (
        sharded
        and (sample := next((it for it in tensors if type(it) is sharded), None)) is not None
    ):
        native.learn_shards(sample)


def describe(model: Module, wrappers: dict[type, str]) -> Description:
    entries: Description = []
    places: dict[int, int] = {}

    def add(module: Module, above: frozenset[int]) -> int:
        while type(module) in wrappers:
            module = _parts(module, "_modules")[wrappers[type(module)]]
        if id(module) in places:
            return places[id(module)]
        place = places[id(module)] = len(entries)
        has_forward = inspect.getattr_static(module, "forward", None) is not Module.forward
        children: list[tuple[str, int]] = []
        tensors = _parts(module, "_parameters"), _parts(module, "_buffers")
        _learn_shards(tensors[0].values())
        is_script = isinstance(module, torch.jit.ScriptModule)
        kind = getattr(module, "original_name", "") if is_script else ""
        kind = kind or type(module).__name__
        entries.append((module, kind, has_forward, *tensors, children, is_script))
        above |= {place}
        for name, child in _parts(module, "_modules").items():
            # A module may refer back to one that holds it.
            if (child_place := add(child, above)) not in above:
                children.append((name, child_place))
        return place

    add(model, frozenset())
    return entries


def watch(model: Module | torch.Tensor, name: str) -> None:
    is_tensor = isinstance(model, torch.Tensor)
    native.watch(model if is_tensor else describe(model, wrapper_classes()), name)  # type: ignore[arg-type]


def instances_of(*bases: type, among: list[Any] | None = None) -> list[Any]:
    # By exact type, since isinstance would run the code of every proxy in the process.
    classes = {id(each) for base in bases for each in with_subclasses(base)}
    objects = gc.get_objects() if among is None else among
    return list(itertools.compress(objects, map(classes.__contains__, map(id, map(type, objects)))))


def optimizers(among: list[Any] | None = None) -> list[torch.optim.Optimizer]:
    """All that exist, without wrappers, which have no hooks of their own."""
    found = instances_of(torch.optim.Optimizer, among=among)
    return [each for each in found if "_optimizer_step_pre_hooks" in vars(each)]


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def outermost_models(among: list[Any] | None = None) -> list[Description]:
    wrappers = wrapper_classes()
    models: dict[int, Description] = {}
    inner: set[int] = set()
    for module in instances_of(Module, among=among):
        if id(module) not in inner and type(module) not in wrappers:
            models[id(module)] = describe(module, wrappers)
            inner.update(id(entry[0]) for entry in models[id(module)][1:])
    return [description for key, description in models.items() if key not in inner]


def _parameters_in(description: Description) -> set[int]:
    return {id(tensor) for entry in description for tensor in entry[3].values()}


def has_weights(module: Any) -> bool:
    description = describe(module, wrapper_classes())
    # A frozen TorchScript module has them as constants.
    return bool(_parameters_in(description)) or isinstance(module, torch.jit.ScriptModule)


class Search:
    """A search takes tens of milliseconds, and a script may make an optimizer at every step."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._seconds_spent = 0.0
        # Whether the last search was left out, so that models must be found as they are called.
        self.is_behind = False
        self._found: dict[int, tuple[weakref.ref[Module], set[int]]] = {}

    def look_for(self, parameters: Iterable[torch.Tensor] | None) -> None:
        """Shows the binding each model that has one of these, or with None, any parameter."""
        wanted = None if parameters is None else set(map(id, parameters))
        self._found = {key: each for key, each in self._found.items() if each[0]() is not None}
        if wanted is not None and not wanted.difference(*(ids for _, ids in self._found.values())):
            return
        began = time.monotonic()
        self.is_behind = self._seconds_spent > 1 + (began - self._began) / 100
        if self.is_behind:
            return
        models = [(each, _parameters_in(each)) for each in outermost_models()]
        scripted = [held for each, held in models if isinstance(each[0][0], torch.jit.ScriptModule)]
        for description, held in models:
            if not (held if wanted is None else held & wanted):
                continue
            # A scripted model shares its source's parameters. Only a call shows which is trained.
            if held in scripted and sum(held == others for _, others in models) > 1:
                self.is_behind = True
            else:
                self._show(description)
        self._seconds_spent += time.monotonic() - began

    def look_around(self, module: Module) -> None:
        """Shows the binding the model of a module that is being called, or else that module."""
        description = describe(module, wrapper_classes())
        held = _parameters_in(description)
        if held:
            self.look_for(tensor for entry in description for tensor in entry[3].values())
        if not native.knows(module):
            self._show(description)

    def _show(self, description: Description) -> None:
        native.see_model(description)
        model = description[0][0]
        if held := _parameters_in(description):
            self._found[id(model)] = weakref.ref(model), held

    def show_again(self) -> None:
        """Their parameters have been given other tensors."""
        for model, _ in self._found.values():
            if (living := model()) is not None:
                native.see_model(describe(living, wrapper_classes()))

    def found(self) -> list[Module]:
        return [model for each, _ in self._found.values() if (model := each()) is not None]

    def has_found_any(self) -> bool:
        return bool(self._found)

    def forget(self) -> None:
        self._found.clear()
        self._began, self._seconds_spent = time.monotonic(), 0.0
