"""Loop, Scan and SequenceMap. A body is translated once, never unrolled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorgauge import limits, sym
from tensorgauge.errors import LimitError
from tensorgauge.ir import DType, Shape, ops
from tensorgauge.ir.dtypes import BOOL, INT64
from tensorgauge.readers.onnx.cells import Cell, Unknown, resolved
from tensorgauge.readers.onnx.proto import UNDECLARED
from tensorgauge.readers.onnx.rules.branch import (
    Body,
    give_unknown,
    may_not_run,
    subgraph,
    translate_body,
)
from tensorgauge.readers.onnx.rules.sequences import any_element, length_of, runs_of
from tensorgauge.readers.onnx.scope import Scope
from tensorgauge.readers.onnx.shapes import axis_in, same, without_axis
from tensorgauge.readers.onnx.site import Site, rule
from tensorgauge.readers.onnx.tensor import Runs, Tensor
from tensorgauge.sym import Dim

# Exporters write a limit at least this large for a loop that has none.
_NO_LIMIT = 2**31 - 1


class Form(NamedTuple):
    """The type of a body's input."""

    dtype: DType
    shape: Shape | None
    runs: Runs | None = None
    cells: list[Cell] | None = None


def _form(tensor: Tensor) -> Form:
    return Form(tensor.dtype, tensor.value.type.shape, tensor.runs)


def _run(site: Site, forms: Sequence[Form]) -> Body:
    graph = subgraph(site, "body")

    def make_inputs(scope: Scope) -> list[Tensor]:
        inputs = []
        for name, form in zip(graph.inputs, forms, strict=True):
            tensor = Tensor(
                scope.builder.value(scope.prefix + name, form.dtype, form.shape, "input"),
                form.cells,
            )
            tensor.runs = form.runs
            inputs.append(tensor)
        return inputs

    return translate_body(site, graph, make_inputs)


def _give(site: Site, form: Form) -> None:
    site.give(form.dtype, form.shape).runs = form.runs


def _give_stacked(site: Site, part: Tensor, count: Dim, axis: int) -> None:
    shape = part.value.type.shape
    if shape is None:
        give_unknown(site, part)
    else:
        axis = axis_in(axis, len(shape) + 1)
        site.give(part.dtype, (*shape[:axis], count, *shape[axis:]))


@rule("Scan")
def scan(site: Site) -> ops.Loop:
    scanned = site.required("num_scan_inputs")
    # In opset 8 everything has a leading batch axis, and the first input is the lengths.
    batched = site.opset < 9
    inputs = site.present()[batched and site.has(0) :]
    states, sequences = inputs[:-scanned], inputs[-scanned:]
    batch = sequences[0].shape[:batched]
    forms = [Form(state.dtype, state.shape[batched:]) for state in states]
    axes = site.attribute("scan_input_axes") or [0] * scanned
    length = sequences[0].shape[batched:][axes[0]]
    for tensor, given in zip(sequences, axes, strict=True):
        shape = tensor.shape[batched:]
        axis = axis_in(given, len(shape))
        length = same(site, length, shape[axis], "the scanned lengths")
        forms.append(Form(tensor.dtype, without_axis(shape, axis)))
    body = _run(site, forms)
    for state in states:
        site.give_like(state)
    parts = body.outputs[len(states) :]
    for part, axis in zip(
        parts, site.attribute("scan_output_axes") or [0] * len(parts), strict=True
    ):
        if batched:
            site.give(part.dtype, (*batch, length, *part.shape))
        else:
            _give_stacked(site, part, length, axis)
    site.inputs += body.captured
    return ops.Loop(body.graph, sym.product(batch) * length)


@rule("SequenceMap")
def sequence_map(site: Site) -> ops.Loop:
    count = length_of(runs_of(site[0]))
    forms = [
        _form(t) if t.runs is None else Form(t.dtype, any_element(site, t.runs))
        for t in site.present()
    ]
    body = _run(site, forms)
    for part in body.outputs:
        site.give_sequence(part.dtype, ((count, part.shape),))
    site.inputs += body.captured
    return ops.Loop(body.graph, count)


@rule("Loop")
def loop(site: Site) -> ops.Loop:
    """What a loop carries may change shape, so its body is tried under ever weaker assumptions."""
    first = [_form(tensor) for tensor in site.inputs[2:] if tensor]
    rewind = _checkpoint(site)
    body, trips = _loop_body(site, first)
    second = _carried(body, first)
    final = first
    if second != first:
        rewind()
        body, trips, final = _growing(site, first, second, body) or _changing(
            site, first, second, rewind
        )
    for form in final:
        _give(site, form)
    for part in body.outputs[1 + len(first) :]:
        _give_stacked(site, part, trips, 0)
    site.inputs += body.captured
    return ops.Loop(body.graph, trips)


def _carried(body: Body, forms: list[Form]) -> list[Form]:
    return [_form(tensor) for tensor in body.outputs[1 : 1 + len(forms)]]


def _loop_body(site: Site, carried: list[Form], trips: Dim | None = None) -> tuple[Body, Dim]:
    graph = subgraph(site, "body")
    # The counter and the condition are scalars or have one element, as the body declares.
    counter, condition = (
        (1,) * len(graph.declared.get(n, UNDECLARED).dims or ()) for n in graph.inputs[:2]
    )
    with may_not_run(site, not isinstance(_limit(site), int) or _limit(site) == 0):
        body = _run(site, [Form(INT64, counter), Form(BOOL, condition, cells=[1]), *carried])
    return body, _trips(site, body) if trips is None else trips


def _limit(site: Site) -> Cell | None:
    limit = resolved(site.cells(0)[0]) if site.has(0) else None  # type: ignore[index]
    return None if isinstance(limit, int) and limit >= _NO_LIMIT else limit


def _trips(site: Site, body: Body) -> Dim:
    limit, starts = _limit(site), site[1].cells if site.has(1) else [1]
    most = sym.maximum(limit, 0) if isinstance(limit, int | sym.Expr) else None
    if starts == [0]:
        return 0
    if starts == [1] and body.outputs[0].cells == [1] and most is not None:
        return most
    if starts == [1] and body.outputs[0].cells == [0]:
        return 1 if most is None else sym.minimum(most, 1)
    at_least_once = (
        starts == [1] and not isinstance(limit, Unknown) and (most is None or sym.at_least(most, 1))
    )
    return site.dims.fresh(f"{site.name}_trips", site.name, most, int(at_least_once), "loop-trips")


def _checkpoint(site: Site) -> Callable[[], None]:
    """A function that forgets the dimensions named since."""
    roll_back, reading = site.dims.checkpoint(), site.scope.reading

    def rewind() -> None:
        reading.retries += 1
        if reading.retries > limits.MAX_LOOP_RETRIES:
            raise LimitError(f"its loops change shape more than {limits.MAX_LOOP_RETRIES} times")
        roll_back()

    return rewind


def _growing(
    site: Site, first: list[Form], second: list[Form], probe: Body
) -> tuple[Body, Dim, list[Form]] | None:
    """The case where every trip adds as much as the first did."""

    def after(steps: Dim) -> list[Form | None]:
        return [_extrapolate(a, b, steps) for a, b in zip(first, second, strict=True)]

    known = site.scope.builder.dimensions.keys()
    if None in after(1) or not all(sym.symbols_of(*(form.shape or ())) <= known for form in second):
        return None
    trips = _trips(site, probe)
    step = site.fresh("iteration", sym.maximum(trips - 1, 0))
    current: list[Form] = after(step)  # type: ignore[assignment]
    body, _ = _loop_body(site, current, trips)
    if _carried(body, first) != [
        _advance(a, b, now) for a, b, now in zip(first, second, current, strict=True)
    ]:
        return None
    return body, trips, after(trips)  # type: ignore[return-value]


def _extrapolate(first: Form, second: Form, steps: Dim) -> Form | None:
    if first == second:
        return first
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return None
    shape = tuple(a + steps * (b - a) for a, b in zip(first.shape, second.shape, strict=True))
    if not all(sym.at_least(b, a) for a, b in zip(first.shape, second.shape, strict=True)):
        return None
    if first.runs is None or second.runs is None:
        return Form(second.dtype, shape) if first.runs == second.runs else None
    if second.runs[: len(first.runs)] != first.runs:
        return None
    added = ((count * steps, element) for count, element in second.runs[len(first.runs) :])
    return Form(second.dtype, shape, (*first.runs, *(run for run in added if run[0] != 0)))


def _advance(first: Form, second: Form, now: Form) -> Form:
    """`now`, grown by what the first trip added."""
    if first == second or first.shape is None or second.shape is None or now.shape is None:
        return now
    shape = tuple(n + b - a for a, b, n in zip(first.shape, second.shape, now.shape, strict=True))
    runs = None if now.runs is None else now.runs + (second.runs or ())[len(first.runs or ()) :]
    return Form(now.dtype, shape, runs)


def _changing(
    site: Site, first: list[Form], second: list[Form], rewind: Callable[[], None]
) -> tuple[Body, Dim, list[Form]]:
    """Any other case: each size that changes gets a name, and a rank that changes is unknown."""
    varying = [_differences(a, b, set()) for a, b in zip(first, second, strict=True)]
    while True:
        rewind()
        forms = [
            _loosen(site, f"carried{i}", *pair)
            for i, pair in enumerate(zip(first, varying, strict=True))
        ]
        body, trips = _loop_body(site, forms)
        found = [
            _differences(*entry)
            for entry in zip(forms, _carried(body, first), varying, strict=True)
        ]
        if found == varying:
            return (
                body,
                trips,
                [
                    _loosen(site, f"out{i}", *pair)
                    for i, pair in enumerate(zip(first, varying, strict=True))
                ],
            )
        varying = found


def _differences(before: Form, after: Form, known: set[int] | None) -> set[int] | None:
    """The axes that change, or None if more than sizes does."""
    if known is None or before.shape is None or after.shape is None or before.runs != after.runs:
        return None
    if len(before.shape) != len(after.shape):
        return None
    return known | {axis for axis, size in enumerate(before.shape) if size != after.shape[axis]}


def _loosen(site: Site, label: str, form: Form, axes: set[int] | None) -> Form:
    if axes is None or form.shape is None:
        return Form(form.dtype, None)
    sizes = (
        site.fresh(f"{label}_dim{a}") if a in axes else size for a, size in enumerate(form.shape)
    )
    return form._replace(shape=tuple(sizes))
