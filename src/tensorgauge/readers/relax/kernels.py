"""The work of a TIR kernel, read off its loops, and the arguments that it writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorgauge import sym
from tensorgauge.ir import Shape, ops
from tensorgauge.readers.relax.objects import VARIABLES, Object
from tensorgauge.readers.relax.sizes import Symbols
from tensorgauge.sym import Dim

_ARITHMETIC = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Min": "min",
    "Max": "max",
    **dict.fromkeys(("Mod", "FloorMod"), "rem"),
    **dict.fromkeys(("EQ", "NE", "LT", "LE", "GT", "GE"), "compare"),
}
_INTRINSICS = {
    **{name: name for name in "exp exp2 log log2 log10 log1p sqrt rsqrt pow sigmoid erf".split()},  # noqa: SIM905
    **{name: name for name in "sin cos tan asin acos atan atan2 floor ceil round hypot".split()},  # noqa: SIM905
    **{name: name for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "exp10": "exp",
    "fabs": "abs",
    "fmod": "rem",
    "nearbyint": "round",
    "trunc": "round",
    **dict.fromkeys(("isnan", "isinf", "isfinite"), "compare"),
}
_FREE_INTRINSICS = ("reinterpret", "likely", "popcount", "clz", "undef", "tvm_storage_sync")
_OPERANDS = {
    **dict.fromkeys((*_ARITHMETIC, "FloorDiv", "And", "Or", "LShift", "RShift"), ("a", "b")),
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), ("a", "b")),
    **dict.fromkeys(("Not", "BitwiseNot"), ("a",)),
    **dict.fromkeys((*VARIABLES, "IntImm", "FloatImm", "StringImm", "TensorLoad"), ()),
    "Cast": ("value",),
    "Select": ("condition", "true_value", "false_value"),
    "Let": ("value", "body"),
}
_NO_WORK = ("DeclBuffer", "AllocBuffer", "AssertStmt")
_MAC = "multiply-add"


def describe_kernel(
    name: str, kernel: Object, arguments: Sequence[Shape | Dim | None]
) -> tuple[ops.Op, list[int]]:
    """The op, and the positions of the written parameters. An argument is a shape or a number."""
    symbols = Symbols()
    for parameter, argument in zip(kernel.params, arguments, strict=False):
        if isinstance(argument, tuple) and parameter.ty.type_name == "BufferType":
            symbols.match(parameter.ty.shape, argument)
        elif isinstance(argument, int | sym.Expr):
            symbols.match([parameter], (argument,))
    tally = _Tally(symbols)
    tally.statement(kernel.body, 1)
    macs = tally.counts.pop(_MAC, 0)
    parts: list[ops.Op] = [ops.Counted(macs=macs)] if macs != 0 else []
    parts += (ops.Elementwise(function, count) for function, count in tally.counts.items())
    if not tally.complete:
        parts.append(ops.Opaque(name, "algorithm"))
    written = [i for i, parameter in enumerate(kernel.params) if parameter in tally.written]
    return ops.fuse(*parts) if parts else ops.Move(), written


class _Tally:
    """`times` is None inside a condition, or a loop whose extent is not known."""

    def __init__(self, symbols: Symbols) -> None:
        self.counts: dict[str, Dim] = {}
        self.written: set[Object] = set()
        self.complete = True
        self._symbols = symbols

    def statement(self, statement: Object | None, times: Dim | None) -> None:
        if statement is None or statement.type_name in _NO_WORK:
            return
        kind = statement.type_name
        if kind == "SeqStmt":
            for part in statement.seq:
                self.statement(part, times)
        elif kind == "For":
            self.statement(statement.body, self._repeat(times, statement.extent, statement.step))
        elif kind == "SBlockRealize":
            always = statement.predicate.type_name == "IntImm" and statement.predicate.value
            self.statement(statement.block.init, None)
            self.statement(statement.block.body, times if always else None)
        elif kind == "AttrStmt":
            if statement.attr_key in ("thread_extent", "virtual_thread"):
                times = self._repeat(times, statement.value, None)
            self.statement(statement.body, times)
        elif kind == "BufferStore":
            self.written.add(statement.buffer)
            self._store(statement, times)
        elif kind in ("Bind", "Evaluate"):
            self._expression(statement.value, times, set())
        elif kind == "IfThenElse":
            self._expression(statement.condition, times, set())
            self.statement(statement.then_case, None)
            self.statement(statement.else_case, None)
        elif kind == "While":
            self._expression(statement.condition, None, set())
            self.statement(statement.body, None)
        else:
            self.complete = False

    def _repeat(self, times: Dim | None, extent: Object, step: Object | None) -> Dim | None:
        sizes = self._symbols.shape([extent] if step is None else [extent, step])
        if times is None or sizes is None or 0 in sizes[1:]:
            return None
        return times * sym.ceildiv(sizes[0], sym.product(sizes[1:]))

    def _store(self, store: Object, times: Dim | None) -> None:
        product = _accumulated_product(store)
        seen: set[Object] = set()
        if product is not None:
            self._count(_MAC, times)
        for part in (store.value,) if product is None else (product.a, product.b):
            self._expression(part, times, seen)

    def _expression(self, expression: Object, times: Dim | None, seen: set[Object]) -> None:
        if expression in seen:  # a shared subexpression is computed once
            return
        seen.add(expression)
        kind, operands = expression.type_name, _operands(expression)
        is_intrinsic = kind == "Call" and expression.op.type_name == "Op"
        name = expression.op.name.partition(".")[2] if is_intrinsic else ""
        function = _ARITHMETIC.get(kind) or _INTRINSICS.get(name)
        if function and _is_float(operands[0]):
            self._count(function, times)
        elif not (function or kind in _OPERANDS or name in (*_FREE_INTRINSICS, "if_then_else")):
            self.complete = False
        for position, operand in enumerate(operands):
            conditional = name == "if_then_else" and position > 0
            self._expression(operand, None if conditional else times, seen)

    def _count(self, function: str, times: Dim | None) -> None:
        if times is None:
            self.complete = False
        else:
            self.counts[function] = self.counts.get(function, 0) + times


def _operands(expression: Object) -> list[Object]:
    if expression.type_name == "Call":
        return list(expression.args)
    return [getattr(expression, field) for field in _OPERANDS.get(expression.type_name, ())]


def _is_float(expression: Object) -> bool:
    return expression.ty.type_name == "PrimType" and "float" in expression.ty.dtype


def _accumulated_product(store: Object) -> Object | None:
    """The `a * b` of `c[i] = c[i] + a * b`, unless it is a square or a scaling."""
    if store.value.type_name != "Add":
        return None
    for total, term in ((store.value.a, store.value.b), (store.value.b, store.value.a)):
        product: Object = term.value if term.type_name == "Cast" else term
        accumulates = total.type_name == "TensorLoad" and total.source is store.buffer
        if accumulates and product.type_name == "Mul":
            left, right = set(_loads(product.a, set())), set(_loads(product.b, set()))
            if left and right and left != right:
                return product
    return None


def _loads(expression: Object, seen: set[Object]) -> Iterator[tuple[Object, ...]]:
    if expression not in seen:
        seen.add(expression)
        if expression.type_name == "TensorLoad":
            yield (expression.source, *expression.indices)
        for operand in _operands(expression):
            yield from _loads(operand, seen)
