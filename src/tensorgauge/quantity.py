"""Figures that are exact, a formula or a range, and the gaps that explain a range."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tensorgauge import sym
from tensorgauge._util.records import dataclass
from tensorgauge.sym import Dim


@dataclass(frozen=True, slots=True)
class Quantity:
    """A count that is never negative. Read it through `value`, `min`, `max` and `formula`."""

    lo: Dim
    hi: Dim | None  # None when nothing bounds it
    nodes: tuple[str, ...] = ()  # those that keep a total from being exact

    @staticmethod
    def exact(count: Dim) -> Quantity:
        return Quantity(count, count)

    @property
    def is_range(self) -> bool:
        return self.lo != self.hi

    @property
    def value(self) -> int | None:
        """The figure, or None unless it is an exact number."""
        return self.lo if isinstance(self.lo, int) and not self.is_range else None

    @property
    def min(self) -> int:
        return max(sym.lower_bound(self.lo) or 0, 0)

    @property
    def max(self) -> int | None:
        return None if self.hi is None else sym.upper_bound(self.hi)

    @property
    def formula(self) -> str | None:
        """A Python expression, when the figure is exact but for unbound dimensions."""
        return None if self.is_range or isinstance(self.lo, int) else str(self.lo)

    @property
    def symbols(self) -> set[str]:
        return sym.symbols_of(self.lo, self.hi)

    def __add__(self, other: Quantity) -> Quantity:
        hi = None if self.hi is None or other.hi is None else self.hi + other.hi
        return Quantity(self.lo + other.lo, hi, tuple(dict.fromkeys(self.nodes + other.nodes)))

    def __mul__(self, times: Dim) -> Quantity:
        if times == 0:
            return ZERO
        return Quantity(self.lo * times, None if self.hi is None else self.hi * times, self.nodes)

    def bind(self, dims: Mapping[str, Dim]) -> Quantity:
        lo = sym.substitute(self.lo, dims)
        if not self.is_range:
            return Quantity(lo, lo)
        return Quantity(lo, None if self.hi is None else sym.substitute(self.hi, dims), self.nodes)

    def min_at(self, dims: Mapping[str, int]) -> int:
        """A number to rank by."""
        try:
            return Quantity.exact(sym.substitute(self.lo, dims)).min
        except ZeroDivisionError:
            return 0

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "value": self.value,
            "min": self.min,
            "max": self.max,
            "formula": self.formula,
        }
        if self.is_range and self.symbols:
            data["min_formula"] = str(self.lo)
            data["max_formula"] = None if self.hi is None else str(self.hi)
        return data

    def __repr__(self) -> str:
        if not self.is_range:
            return f"Quantity({self.lo})"
        return f"Quantity({self.lo} to {'unbounded' if self.hi is None else self.hi})"


ZERO = Quantity(0, 0)
UNBOUNDED = Quantity(0, None)


def add_up(quantities: Iterable[Quantity]) -> Quantity:
    return weighted_sum((quantity, 1) for quantity in quantities)


def weighted_sum(counted: Iterable[tuple[Quantity, int]]) -> Quantity:
    lo, hi, bounded = sym.Sum(), sym.Sum(), True
    nodes: list[str] = []
    for quantity, times in counted:
        lo.add(quantity.lo, times)
        nodes += quantity.nodes
        if quantity.hi is None:
            bounded = False
        else:
            hi.add(quantity.hi, times)
    return Quantity(lo.result(), hi.result() if bounded else None, tuple(dict.fromkeys(nodes)))


def largest_known(quantity: Quantity) -> int:
    """For a caller that needs one number: the upper bound, or the lower where there is none."""
    return quantity.min if quantity.max is None else quantity.max


def one_of(quantities: Iterable[Quantity]) -> Quantity:
    """The range that covers every alternative."""
    options = list(quantities)
    his = [option.hi for option in options if option.hi is not None]
    hi = sym.maximum(*his) if len(his) == len(options) else None
    return Quantity(sym.minimum(*(option.lo for option in options)), hi)


@dataclass(frozen=True, slots=True)
class Gap:
    """Something that is not known, and the nodes whose figures it affects.

    `kind` is one of the keys of `GAP_KINDS`; `name` is the operator, tensor, dtype or dimension.
    """

    kind: str
    name: str
    nodes: tuple[str, ...] = ()

    @property
    def effect(self) -> GapKind:
        return _BY_NAME.get((self.kind, self.name)) or GAP_KINDS.get(self.kind, _UNLISTED)

    @property
    def affects(self) -> tuple[str, ...]:
        """The keys of the totals that it can keep from being exact."""
        effect = self.effect
        return tuple(dict.fromkeys((*effect.ranged, *effect.may_be_more, *effect.may_be_less)))

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "name": self.name, "nodes": list(self.nodes)}


# Figures, by their keys among a result's totals.
WORK = ("macs", "flops", "other_flops", "transcendentals", "traffic_bytes")
WEIGHTS = ("parameters", "weight_bytes")
ACTIVATIONS = ("peak_activation_bytes", "activation_bytes")
BYTES = ("weight_bytes", "state_bytes", *ACTIVATIONS)
TIME = ("time_ns", "reformat_ns")
EVERY_FIGURE = (*WORK, "parameters", *BYTES, *TIME)


@dataclass(frozen=True, slots=True)
class GapKind:
    """What a kind of gap means, and the figures that it affects.

    A kind that lists no figure limits what the result is about, such as one method of several.
    """

    meaning: str
    # The node, tensor or bound that has the gap accounts for it, so these need no more widening.
    ranged: tuple[str, ...] = ()
    may_be_more: tuple[str, ...] = ()  # `widen` removes their upper bounds
    may_be_less: tuple[str, ...] = ()  # `widen` lowers their lower bounds

    def __str__(self) -> str:
        return self.meaning


GAP_KINDS = {
    "unknown-architecture": GapKind("no description of this architecture", ranged=EVERY_FIGURE),
    "unknown-op": GapKind(
        "no rule for this operator, so its work has no upper bound", ranged=(*WORK, *ACTIVATIONS)
    ),
    "unknown-shape": GapKind(
        "a shape is not known, so sizes that follow from it have no upper bound",
        ranged=EVERY_FIGURE,
    ),
    "unknown-dtype": GapKind("the width of an element is not known", ranged=(*WORK, *BYTES)),
    "data-dependent": GapKind("a size that depends on the data", ranged=(*WORK, *ACTIVATIONS)),
    "loop-trips": GapKind("a trip count that depends on the data", ranged=(*WORK, *ACTIVATIONS)),
    "branch": GapKind("which branch runs depends on the data", ranged=(*WORK, *ACTIVATIONS)),
    "algorithm": GapKind("the work depends on the algorithm or on the data", ranged=WORK),
    "delegate": GapKind(
        "a compiled part whose contents cannot be read",
        ranged=(*WORK, *WEIGHTS),
        may_be_more=(*ACTIVATIONS, "traffic_bytes"),
    ),
    "delegate-memory": GapKind(
        "a rule gives this compiled part's work, but not the tensors inside it",
        may_be_more=(*ACTIVATIONS, "traffic_bytes"),
    ),
    "missing-facts": GapKind(
        "the source does not hold what this analysis needs", ranged=(*WORK, *ACTIVATIONS)
    ),
    "missing-rate": GapKind(
        "the device file lacks this rate, so the time bound leaves that term out", ranged=TIME
    ),
    "unbound-dimension": GapKind(
        "the time bound takes this dimension at its smallest", ranged=TIME
    ),
    "no-kernel": GapKind(
        "no kernel is modelled for this operator or rate, so the expected time leaves it out",
        ranged=TIME,
    ),
    "unsized-run": GapKind("a run is not estimated until this size is known"),
    "unsized-kernel": GapKind("the expected time takes this dimension at its least", ranged=TIME),
    "profile-mismatch": GapKind("the trace does not agree with the model", ranged=TIME),
    "no-kernel-times": GapKind(
        "the trace has only the time taken to launch these kernels", may_be_more=TIME
    ),
    "other-entry-point": GapKind("the file has another method or signature, which is not counted"),
    "sparse-weight": GapKind(
        "a weight is stored sparse, and is counted dense", may_be_less=("weight_bytes",)
    ),
    "unbounded-dimension": GapKind(
        "a dimension has no upper bound, so its least value is taken", ranged=ACTIVATIONS
    ),
    "unsupported-op": GapKind(
        "the runtime has no kernel of its own for this, so its estimates lack what one would take"
    ),
    "no-vulkan-kernel": GapKind("ExecuTorch's Vulkan backend would leave this to the CPU"),
    "no-vulkan-dtype": GapKind("the Vulkan backend has no such element type"),
    "incomplete-file": GapKind(
        "part of the file is cut off or broken, so totals lack it", may_be_more=EVERY_FIGURE
    ),
    "bad-row": GapKind("a row that cannot be read", may_be_more=EVERY_FIGURE),
    "checkpoint-mismatch": GapKind(
        "the checkpoint does not hold the weights that the config implies"
    ),
    "default-size": GapKind("the config leaves this size out, so transformers' default is counted"),
    "default-dtype": GapKind("the config states no dtype, so this one is assumed"),
    "unknown-key": GapKind(
        "the config has this setting, which may change sizes in a way that is not described",
        may_be_more=EVERY_FIGURE,
    ),
    "recursion": GapKind(
        "a function calls itself, or is chosen at run time",
        ranged=WORK,
        may_be_more=(*ACTIVATIONS, "traffic_bytes"),
    ),
    "example-path": GapKind(
        "the code depends on data here, and only the example's path is counted"
    ),
    "random-path": GapKind(
        "the code depends on values that are not known here, so random numbers stand in for them"
    ),
    "folded-scan": GapKind(
        "this loop over the length is counted as short ones side by side, so its time is too low"
    ),
    "host-code": GapKind("values leave PyTorch here, and the work done outside it is not counted"),
    "unknown-mask": GapKind(
        "the mask has no values, so it is counted as one with padding; pass a real tensor"
    ),
    "no-memory-estimate": GapKind("a run's memory is not estimated while this is open or unknown"),
    "possible-tie": GapKind(
        "this unused weight may be another name for a tied one, and so count twice",
        may_be_less=WEIGHTS,
    ),
    "complex-formula": GapKind(
        "the formula is too large to state; bind the dimensions", ranged=ACTIVATIONS
    ),
}
# Gaps that affect other figures than the rest of their kind.
_BY_NAME = {
    ("incomplete-file", "times"): GapKind("", may_be_more=TIME),
    ("profile-mismatch", "layer without a time"): GapKind("", may_be_more=TIME),
}
LATER_ENGINE = Gap("incomplete-file", "a later engine")  # widens only sums over a file's engines
_UNLISTED = GapKind("", may_be_more=EVERY_FIGURE)  # as in a file that a later release saved


def widen(
    figure: str,
    counted: Quantity,
    gaps: Iterable[Gap],
    share_of: Callable[[Gap], Dim | None] = lambda _: None,
) -> Quantity:
    """Return the range that holds `figure`, of which `counted` was found despite `gaps`.

    `share_of` gives the part of `counted` that a gap puts in doubt, or None for all of it.
    """
    lo, hi = counted.lo, counted.hi
    causes: list[str] = []
    for gap in gaps:
        effect = gap.effect
        if figure in effect.may_be_more:
            hi = None
        if figure in effect.may_be_less:
            share = share_of(gap)
            lo = 0 if share is None else sym.maximum(lo - share, 0)
        if figure in effect.may_be_more or figure in effect.may_be_less:
            causes += gap.nodes
    if (lo, hi) == (counted.lo, counted.hi):
        return counted
    return Quantity(lo, hi, tuple(dict.fromkeys((*counted.nodes, *causes))))


def merge_gaps(gaps: Iterable[Gap]) -> tuple[Gap, ...]:
    """One gap for each kind and name, causes before their consequences."""
    nodes: dict[tuple[str, str], dict[str, None]] = {}
    for gap in gaps:
        nodes.setdefault((gap.kind, gap.name), {}).update(dict.fromkeys(gap.nodes))
    rank = {kind: position for position, kind in enumerate(GAP_KINDS)}
    merged = (Gap(kind, name, tuple(names)) for (kind, name), names in nodes.items())
    return tuple(sorted(merged, key=lambda gap: rank.get(gap.kind, len(rank))))
