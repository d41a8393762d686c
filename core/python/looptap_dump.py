"""Writes looptap's dumps from a PyTorch model, for `looptap diff`, and reads them.

    with DumpContext("dumps", model) as dump:
        for inputs, targets in batches:
            with dump.step():
                criterion(model(inputs), targets).backward()

It needs torch and NumPy, and may be copied beside your code.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd.graph import get_gradient_edge

FORMAT = 2  # format 1 is the same, without sparse arrays
MANIFEST = "__manifest__"
SPARSE_LAYOUTS = (
    torch.sparse_coo,
    torch.sparse_csr,
    torch.sparse_csc,
    torch.sparse_bsr,
    torch.sparse_bsc,
)


def _dotted(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def _flatten(value: object, index: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield index, value
    elif isinstance(value, torch.nn.utils.rnn.PackedSequence):
        yield _dotted(index, "0"), value.data
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten(item, _dotted(index, str(key)))


def _to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    copy = tensor.detach().to_dense().to("cpu", copy=True)
    try:
        return copy.numpy(force=True)
    except TypeError:  # NumPy has no bfloat16 or 8-bit floats
        return copy.to(torch.complex64 if copy.is_complex() else torch.float32).numpy()


def _edge(tensor: torch.Tensor) -> tuple[Any, int]:
    edge = get_gradient_edge(tensor)
    return edge.node, edge.output_nr


@dataclass
class _Input:
    index: str
    tensor: torch.Tensor
    version: int
    edge: tuple[Any, int]
    base_edge: tuple[Any, int] | None  # a view that is changed in place hangs on its base


@dataclass
class _Array:
    key: str
    dtype: str
    shape: tuple[int, ...]
    steps: list[int] = field(default_factory=list)
    order: list[int] = field(default_factory=list)
    rows: list[NDArray[Any]] = field(default_factory=list)
    indices: list[NDArray[Any]] = field(default_factory=list)  # of each row, if they are sparse


def _own_nodes(outputs: list[torch.Tensor], first: int) -> list[Any]:
    last = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
    found: dict[Any, None] = {}
    waiting: list[Any] = [output.grad_fn for output in outputs]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found and first <= node._sequence_nr() < last:
            found[node] = None
            waiting += [following for following, _ in node.next_functions]
    return list(found)


class DumpContext:
    """Unlike PyTorch's backward hooks, it leaves the graph alone, so in-place modules work."""

    def __init__(
        self,
        outdir: str | os.PathLike[str],
        model: torch.nn.Module,
        buffer_steps: int | None = None,
        first_step: int = 0,
    ) -> None:
        self._folder = Path(outdir)
        self._folder.mkdir(parents=True, exist_ok=True)
        if earlier := next(self._folder.glob("dumps_*.npz"), None):
            raise FileExistsError(f"{earlier} is from an earlier run; choose another folder")
        self._model = model
        self._root = type(model).__name__
        self._buffer_steps = buffer_steps
        self._step = first_step
        self._steps_in_file = self._files = self._order = 0
        self._collecting = False
        self._arrays: dict[tuple[object, ...], _Array] = {}
        self._calls: Counter[str] = Counter()
        self._open: list[tuple[str, int, list[_Input]]] = []

    def __enter__(self) -> "DumpContext":
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    @contextmanager
    def step(self) -> Iterator[None]:
        """Collects one step. It is also a decorator."""
        self._calls.clear()
        self._open.clear()
        self._order, self._collecting = 0, True
        with ExitStack() as hooks:
            hooks.callback(self._end_step)
            for path, module in self._model.named_modules():
                name = path or self._root
                hooks.enter_context(module.register_forward_pre_hook(partial(self._enter, name)))
                hooks.enter_context(module.register_forward_hook(self._leave))
                for own, parameter in module.named_parameters(recurse=False):
                    if parameter.requires_grad:
                        capture = partial(self._capture, f"{name}.bwd.{own}")
                        hooks.enter_context(parameter.register_hook(capture))
            yield

    def flush(self) -> None:
        self._steps_in_file = 0
        if not self._arrays:
            return
        members: dict[str, Any] = {}
        entries: dict[str, dict[str, Any]] = {}
        forms: Counter[str] = Counter()
        for array in self._arrays.values():
            member = f"{array.key}@{forms[array.key]}" if forms[array.key] else array.key
            forms[array.key] += 1
            entries[member] = {k: getattr(array, k) for k in ("key", "dtype", "steps", "order")}
            if array.indices:
                entries[member] |= {"shape": array.shape, "entries": list(map(len, array.rows))}
                members[f"{member}@indices"] = np.ascontiguousarray(np.concatenate(array.indices))
            join = np.concatenate if array.indices else np.stack
            members[member] = np.ascontiguousarray(join(array.rows))
        manifest = json.dumps({"format": FORMAT, "root": self._root, "arrays": entries})
        members[MANIFEST] = np.frombuffer(manifest.encode(), np.uint8)
        temporary = self._folder / f".looptap-{os.getpid()}.npz"
        np.savez(temporary, **members)
        temporary.replace(self._folder / f"dumps_{self._files}.npz")
        self._files += 1
        self._arrays.clear()

    def _end_step(self) -> None:
        self._collecting = False
        self._step += 1
        self._steps_in_file += 1
        if self._steps_in_file == self._buffer_steps:
            self.flush()

    def _capture(self, key: str, tensor: torch.Tensor | None) -> None:
        if tensor is None or not self._collecting:
            return
        dtype = str(tensor.dtype).removeprefix("torch.")
        shape, indices = tuple(tensor.shape), None
        if tensor.layout in SPARSE_LAYOUTS:
            sparse = (tensor if tensor.is_sparse else tensor.to_sparse()).detach().coalesce()
            indices, tensor = _to_numpy(sparse.indices().t()), sparse.values()
        form = (key, dtype, shape, None if indices is None else indices.shape[1])
        array = self._arrays.setdefault(form, _Array(key, dtype, shape))
        if indices is not None:
            array.indices.append(indices)
        array.steps.append(self._step)
        array.order.append(self._order)
        array.rows.append(_to_numpy(tensor))
        self._order += 1

    def _enter(self, name: str, _: torch.nn.Module, arguments: tuple[object, ...]) -> None:
        inputs: list[_Input] = []
        for index, tensor in _flatten(arguments) if torch.is_grad_enabled() else ():
            if tensor.requires_grad and not any(seen.tensor is tensor for seen in inputs):
                base = tensor._base
                is_whole = (
                    base is not None
                    and base.requires_grad
                    and base.numel() == tensor.numel()
                    and base.is_contiguous()
                    and tensor.is_contiguous()
                )
                base_edge = _edge(base) if base is not None and is_whole else None
                inputs.append(_Input(index, tensor, tensor._version, _edge(tensor), base_edge))
        stem = f"{name}.call{self._calls[name]}" if self._calls[name] else name
        self._calls[name] += 1
        self._open.append((stem, torch.autograd._get_sequence_nr(), inputs))  # type: ignore[attr-defined]

    def _leave(self, _: torch.nn.Module, __: object, result: object) -> None:
        stem, first, inputs = self._open.pop()
        for index, tensor in _flatten(result):
            self._capture(_dotted(stem, "fwd", index), tensor)
        outputs = [tensor for _, tensor in _flatten(result)]
        nodes = _own_nodes(outputs, first) if inputs else []
        for given in inputs:
            key = f"{stem}.bwd.{given.index}"
            changed = given.tensor._version != given.version
            if changed or not any(output is given.tensor for output in outputs):
                edge = given.base_edge if changed and given.base_edge else given.edge
                self._hook_share(key, given.tensor.shape, edge, nodes)
            elif given.tensor.grad_fn is not None:
                given.tensor.register_hook(partial(self._capture, key))  # type: ignore[no-untyped-call]

    def _hook_share(self, key: str, shape: torch.Size, edge: object, nodes: list[Any]) -> None:
        """Captures the sum of what these nodes send along the edge."""
        senders = [(n, i) for n in nodes for i, to in enumerate(n.next_functions) if to == edge]
        parts: list[torch.Tensor | None] = []

        def add(slot: int, results: tuple[torch.Tensor | None, ...], _: object) -> None:
            parts.append(results[slot])
            will_run = torch._C._will_engine_execute_node
            if len(parts) < sum(will_run(node) for node, _ in senders):
                return
            if given := [part for part in parts if part is not None]:
                self._capture(key, sum(given[1:], given[0]).reshape(shape))
            parts.clear()

        for node, slot in senders:
            node.register_hook(partial(add, slot))


def _rows(
    members: Mapping[str, Any], member: str, entry: Mapping[str, Any]
) -> Iterator[NDArray[Any]]:
    values = members[member]
    if "entries" not in entry:
        yield from values
        return
    indices, end = members[f"{member}@indices"], 0
    for count in entry["entries"]:
        begin, end = end, end + count
        row = np.zeros(entry["shape"], values.dtype)
        if count:
            row[tuple(indices[begin:end].T)] = values[begin:end]
        yield row


def load(folder: str | os.PathLike[str]) -> dict[int, dict[str, NDArray[Any]]]:
    """Each step's arrays by key, in the order of capture. A key that repeats keeps its last.

    A sparse capture comes as a dense array.
    """
    captures = []
    for file in Path(folder).glob("dumps_*.npz"):
        with np.load(file, allow_pickle=False) as members:
            for member, entry in json.loads(bytes(members[MANIFEST]))["arrays"].items():
                rows = zip(
                    entry["steps"], entry["order"], _rows(members, member, entry), strict=True
                )
                captures += [(step, order, entry["key"], row) for step, order, row in rows]
    steps: dict[int, dict[str, NDArray[Any]]] = defaultdict(dict)
    for step, _, key, row in sorted(captures, key=lambda capture: capture[:2]):
        steps[step][key] = row
    return dict(steps)
