"""What a loop carries from trip to trip, and guesses at how that changes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tensorgauge import sym
from tensorgauge.ir import DType, Shape
from tensorgauge.readers.onnx.cells import resolved
from tensorgauge.readers.onnx.site import Site
from tensorgauge.readers.onnx.tensor import Runs, Tensor, elements_of, merged
from tensorgauge.sym import Dim


class Form(NamedTuple):
    """What is known of a tensor that enters or leaves a body."""

    dtype: DType
    shape: Shape | None
    runs: Runs | None = None
    number: Dim | None = None  # the value of a single integer, such as a counter

    @staticmethod
    def of(tensor: Tensor, *, with_number: bool = False) -> Form:
        number = None
        if with_number and tensor.dtype.kind == "int" and len(cells := tensor.cells or []) == 1:
            cell = resolved(cells[0])
            number = cell if isinstance(cell, int | sym.Expr) else None
        return Form(tensor.dtype, tensor.value.type.shape, tensor.runs, number)

    def fill_in(self, tensor: Tensor) -> Tensor:
        tensor.runs = self.runs
        tensor.cells = None if self.number is None else [self.number]
        return tensor


class Trend:
    """A guess at one carried tensor on every trip, which is weakened until the body bears it out.

    Each quantity (a size, a count of sequence elements, a counter's value) is first taken to stay
    as it is, then to change by the same step on every trip, and last to be unknown.
    """

    def __init__(self, start: Form) -> None:
        self.start = start
        self._second = start  # on the second trip, which gives the steps
        self._loose_axes: set[int] = set()

    def on_trip(self, trip: Dim) -> Form:
        """The guess, with stand-ins for the sizes of loose axes."""
        start, second = self.start, self._second

        def stepped(first: Dim, following: Dim) -> Dim:
            return first + trip * (following - first)

        if start.runs is not None and second.runs is not None:
            counts = [count for count, _ in start.runs] + [0] * len(second.runs)
            runs = merged(
                (stepped(first, following), shape)
                for first, (following, shape) in zip(counts, second.runs, strict=False)
            )
            return Form(start.dtype, (elements_of(runs),), runs)
        if start.shape is None or second.shape is None:
            return Form(start.dtype, None)
        number = None
        if start.number is not None and second.number is not None:
            number = stepped(start.number, second.number)
        return Form(start.dtype, tuple(map(stepped, start.shape, second.shape)), None, number)

    def named_on_trip(self, trip: Dim, site: Site, label: str) -> Form:
        """The guess, with a new dimension for each loose axis."""
        form = self.on_trip(trip)
        if form.shape is None or not self._loose_axes:
            return form
        shape = tuple(
            site.fresh(f"{label}_dim{axis}") if axis in self._loose_axes else size
            for axis, size in enumerate(form.shape)
        )
        return form._replace(shape=shape)

    def holds(self, result: Form, next_trip: Dim) -> bool:
        """Whether a trip's result is the guess for the next, which proves it by induction."""
        guess = self.on_trip(next_trip)
        if guess.shape is None:
            return True
        return (
            _is_alike(guess, result)
            and guess.runs == result.runs
            and not self._wrong_axes(guess, result)
            and guess.number in (None, result.number)
        )

    def take_steps(self, result: Form, first_trip: Mapping[str, int], inner: set[str]) -> None:
        """Guess that each trip adds what the first did, unless `inner` dimensions decide that."""
        start = self.start
        if not _is_alike(start, result):
            self._give_up()
            return

        def step_to(dim: Dim | None) -> Dim | None:
            dim = None if dim is None else sym.substitute(dim, first_trip)
            return dim if inner.isdisjoint(sym.symbols_of(dim)) else None

        if start.runs is not None and result.runs is not None:
            names = sym.symbols_of(*(d for count, shape in result.runs for d in (count, *shape)))
            extends = all(a[1] == b[1] for a, b in zip(start.runs, result.runs, strict=False))
            if inner.isdisjoint(names) and extends and len(start.runs) <= len(result.runs):
                self._second = start._replace(runs=result.runs)
            else:
                self._give_up()
            return
        sizes = []
        for axis, (first, size) in enumerate(
            zip(start.shape or (), result.shape or (), strict=True)
        ):
            following = step_to(size)
            if following is None or not sym.at_least(following, first):
                self._loose_axes.add(axis)
                following = first
            sizes.append(following)
        is_resized = self._loose_axes or tuple(sizes) != start.shape
        number = None if is_resized else step_to(result.number)
        self._second = start._replace(shape=tuple(sizes), number=number)

    def weaken(self, result: Form, next_trip: Dim) -> None:
        """Stop guessing at whatever `result` contradicts."""
        guess = self.on_trip(next_trip)
        if not _is_alike(guess, result) or guess.runs != result.runs:
            self._give_up()
        else:
            self._loose_axes |= self._wrong_axes(guess, result)
            self._second = self._second._replace(number=None)

    def _wrong_axes(self, guess: Form, result: Form) -> set[int]:
        pairs = enumerate(zip(guess.shape or (), result.shape or (), strict=True))
        return {axis for axis, (a, b) in pairs if a != b} - self._loose_axes

    def _give_up(self) -> None:
        self._second = Form(self.start.dtype, None)


def _is_alike(a: Form, b: Form) -> bool:
    """Whether they differ at most in sizes."""
    if a.shape is None or b.shape is None:
        return False
    return len(a.shape) == len(b.shape) and (a.runs is None) == (b.runs is None)
