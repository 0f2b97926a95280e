"""A model's named dimensions: those of its inputs, and those that depend on data."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

from tensorgauge import sym
from tensorgauge.errors import InputError, LimitError, UsageError
from tensorgauge.ir import Builder, Dimension, Shape
from tensorgauge.readers.onnx.cells import Unknown
from tensorgauge.readers.onnx.proto import TypeProto
from tensorgauge.sym import Dim

_MAY_BE_EMPTY = re.compile("past|cache", re.IGNORECASE)
_ANONYMOUS = ("?", "None", "-1", "*")
# Optimum labels every decoder's mask this way, whatever the number of new tokens.
_ONE_NEW_TOKEN = "past_sequence_length + 1"
_LARGEST_MINIMUM = 1 << 20


class Dimensions:
    """Bindings apply as each name is met, so everything after it is inferred with numbers."""

    def __init__(self, builder: Builder, dims: Mapping[str, int], least: Mapping[str, int]) -> None:
        self.wanted = {sym.identifier(name): size for name, size in dims.items()}
        self.bound: dict[str, int] = {}
        self.least: dict[str, int] = dict(least)  # lower limits that the operators imply
        self.certain = True  # False inside a body that may never run
        self.named_cells: list[Unknown] = []
        self._builder = builder
        self._sizes: set[Dim] = set()
        self._declared: dict[str, Dim] = {}
        self._repeats: dict[str, int] = {}

    def is_size(self, dim: Dim) -> bool:
        """Whether `dim` is never negative, by its range or because some tensor has that size."""
        return dim >= 0 if isinstance(dim, int) else dim in self._sizes or sym.at_least(dim, 0)

    def note_sizes(self, shape: Shape) -> None:
        self._sizes.update(shape)

    def input_shapes(
        self, declared: Mapping[str, TypeProto], given: Mapping[str, tuple[int, ...]]
    ) -> dict[str, Shape | None]:
        texts = {d for t in declared.values() for d in t.dims or () if isinstance(d, str)}
        plain = {text for text in texts if text.isidentifier()}
        for name, shape in given.items():
            if name in declared:
                self._take_bindings(name, declared[name], shape)
        shapes: dict[str, Shape | None] = {}
        for name, tensor in declared.items():
            if tensor.dims is None or tensor.container:
                shapes[name] = given.get(name)
                continue
            sizes = tuple(self._input_dim(name, *entry, plain) for entry in enumerate(tensor.dims))
            shapes[name] = given.get(name, sizes)
        return shapes

    def declared_shape(self, tensor: str, declared: TypeProto, node: str) -> Shape | None:
        """What the file says of an output that cannot be inferred."""
        if declared.dims is None or declared.container:
            return None
        shape = []
        for axis, dim in enumerate(declared.dims):
            if isinstance(dim, str) and dim not in _ANONYMOUS:
                if dim not in self._declared:
                    self._declared[dim] = self.fresh(dim, node)
                shape.append(self._declared[dim])
            else:
                known = isinstance(dim, int) and dim >= 0
                shape.append(dim if known else self.fresh(f"{tensor}_dim{axis}", node))  # type: ignore[arg-type]
        return tuple(shape)

    def fresh(
        self,
        name: str,
        node: str,
        most: Dim | None = None,
        least: int = 0,
        origin: Literal["data-dependent", "loop-trips"] = "data-dependent",
    ) -> Dim:
        """A new dimension for a size that depends on data."""
        stem = name = sym.identifier(name)
        while name in self._builder.dimensions or name in self.bound:
            self._repeats[stem] = self._repeats.get(stem, 1) + 1
            name = f"{stem}_{self._repeats[stem]}"
        hi = None if most is None else sym.upper_bound(most)
        if hi is not None and hi <= least:
            return max(hi, 0)
        if name in self.wanted:
            size = self.bound[name] = self.wanted[name]
            if size < least or (hi is not None and size > hi):
                allowed = f"{least} or more" if hi is None else f"{least} to {hi}"
                raise UsageError(f"{name}={size} is out of range: node {node!r} allows {allowed}")
            symbol: Dim = size
        else:
            symbol = self._builder.dimension(Dimension(name, origin, least, hi, node))
        # A symbol's own range is numbers, so a bound that is a formula goes in the size.
        return sym.minimum(symbol, most) if isinstance(most, sym.Expr) else symbol

    def require_at_most(self, dim: Dim, limit: int) -> None:
        """Record what the model's validity says of its inputs, for `fit --max`."""
        if not self.certain or isinstance(dim, int):
            return
        slack = limit - (sym.lower_bound(dim) or 0)
        if all(len(m) <= 1 and (c > 0 or not m) for m, c in dim.terms.items()) and slack >= 0:
            for monomial, coefficient in dim.terms.items():
                if monomial and (known := self._builder.dimensions.get(monomial[0])):
                    hi = known.lo + slack // coefficient
                    if known.hi is None or hi < known.hi:
                        self._builder.dimensions[known.name] = replace(known, hi=hi)

    def require_positive(self, dim: Dim) -> None:
        """Record the least input size at which a window still fits."""
        if not self.certain or isinstance(dim, int) or sym.at_least(dim, 1):
            return
        name, *others = sym.symbols_of(dim)
        if others or self._builder.dimensions[name].origin != "input":
            return
        failing, passing = 0, _LARGEST_MINIMUM
        while passing - failing > 1:
            middle = (failing + passing) // 2
            fits = sym.at_least(sym.substitute(dim, {name: middle}), 1)
            failing, passing = (failing, middle) if fits else (middle, passing)
        if passing < _LARGEST_MINIMUM:
            self.least[name] = max(self.least.get(name, 1), passing)

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets every dimension named since."""
        tables: tuple[dict[str, Any], ...] = (self._builder.dimensions, self.bound, self._declared)
        sizes, cells = [len(table) for table in tables], len(self.named_cells)

        def roll_back() -> None:
            for table, size in zip(tables, sizes, strict=True):
                while len(table) > size:
                    table.popitem()
            while len(self.named_cells) > cells:
                self.named_cells.pop().size = None
            self._repeats.clear()

        return roll_back

    def _take_bindings(self, name: str, declared: TypeProto, shape: tuple[int, ...]) -> None:
        if declared.dims is None:
            return
        if len(declared.dims) != len(shape):
            raise UsageError(
                f"input {name!r} has {len(declared.dims)} dimensions, not {len(shape)}"
            )
        for axis, (dim, size) in enumerate(zip(declared.dims, shape, strict=True)):
            if isinstance(dim, int) and dim >= 0:
                continue
            key = sym.identifier(_name_of(name, axis, dim))
            if self.wanted.get(key, size) != size:
                raise UsageError(f"{key} is given as both {self.wanted[key]} and {size}")
            self.wanted[key] = size

    def _input_dim(self, tensor: str, axis: int, dim: int | str | None, plain: set[str]) -> Dim:
        if isinstance(dim, int) and dim != -1:  # several exporters write -1 for "any"
            return dim
        text = _name_of(tensor, axis, dim)
        if text not in self._declared:
            formula = None if text.isidentifier() else self._formula(text, plain)
            self._declared[text] = self.named(text) if formula is None else formula
        return self._declared[text]

    def _formula(self, text: str, plain: set[str]) -> Dim | None:
        """`past + seq` is a formula if the inputs have those names; `batch-size` is one name."""
        if text == _ONE_NEW_TOKEN and {"past_sequence_length", "sequence_length"} <= plain:
            text = "past_sequence_length + sequence_length"
            self._builder.notes.append(f"The input size `{_ONE_NEW_TOKEN}` is read as `{text}`.")
        try:
            names = sym.symbols_of(sym.parse(text))
        except LimitError:
            raise
        except InputError:
            return None
        if names <= plain or re.search(r"[+*]|//", text):
            try:
                return sym.parse(text, self.named)
            except InputError:
                return None
        return None

    def named(self, text: str, lo: int = 1) -> Dim:
        name = sym.identifier(text)
        if name in self.wanted:
            self.bound[name] = self.wanted[name]
            return self.wanted[name]
        lo = self.least.get(name, 0 if _MAY_BE_EMPTY.search(name) else lo)
        return self._builder.dimension(Dimension(name, lo=lo))


def _name_of(tensor: str, axis: int, dim: int | str | None) -> str:
    return dim if isinstance(dim, str) and dim not in _ANONYMOUS else f"{tensor}_dim{axis}"
