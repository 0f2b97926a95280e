"""Operators that work element by element."""

from __future__ import annotations

from tensorgauge import sym
from tensorgauge.ir import DType, Shape, ops
from tensorgauge.ir.dtypes import BOOL
from tensorgauge.readers.onnx.cells import FOLDED, Cell, Unknown, evaluate
from tensorgauge.readers.onnx.proto import dtype_of
from tensorgauge.readers.onnx.shapes import broadcast, expanded
from tensorgauge.readers.onnx.site import MICROSOFT, Site, is_small, rule
from tensorgauge.readers.onnx.tensor import Tensor

_SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Celu Cos Cosh Div Elu Erf Exp Expm1 Floor Log
    Log1p Max Min Mish Mul Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Sub Tan Tanh
"""
_PREDICATES = "Equal Greater GreaterOrEqual Less LessOrEqual IsInf IsNaN"

# Operator to its function in the cost tables.
FUNCTIONS = {
    **{name: name.lower() for name in _SAME_NAME.split()},
    **dict.fromkeys(_PREDICATES.split(), "compare"),
    **dict.fromkeys(("And", "Or", "Xor", "Not", "StringConcat", "RegexFullMatch"), "logical"),
    **dict.fromkeys(("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"), "bitwise"),
    "HardSigmoid": "hard_sigmoid",
    "HardSwish": "hard_swish",
    "LeakyRelu": "leaky_relu",
    "PRelu": "leaky_relu",
    "ThresholdedRelu": "compare",
    "Mod": "rem",
    "Sum": "add",
}
_GIVE_BOOL = frozenset((*_PREDICATES.split(), "RegexFullMatch"))


def give_elementwise(site: Site, operands: list[Tensor], dtype: DType, op_type: str = "") -> Tensor:
    """The broadcast output, with its elements if they may decide a shape."""
    shapes = [tensor.shape for tensor in operands]
    # Before opset 7, the second operand is broadcast to the first from any axis.
    legacy = "broadcast" in site.attributes
    shape = shapes[0] if legacy else broadcast(site, *shapes)
    folds = op_type in FOLDED and not legacy
    return site.give(dtype, shape, _fold(site, op_type, operands, shape, dtype) if folds else None)


def _fold(
    site: Site, op_type: str, operands: list[Tensor], shape: Shape, dtype: DType
) -> list[Cell] | None:
    if not is_small(shape):
        return None
    followed = [tensor.worth_following() for tensor in operands]
    if None in followed:
        return None
    columns = [
        expanded(cells or [], t.shape, shape) for cells, t in zip(followed, operands, strict=True)
    ]
    return [evaluate(op_type, row, dtype, site.dims.is_size) for row in zip(*columns, strict=True)]


def activation(name: str | None, elements: sym.Dim) -> tuple[ops.Op, ...]:
    """The work of an activation that a fused operator names in an attribute."""
    if not name or name == "none":
        return ()
    functions = {**FUNCTIONS, "Clip": "clamp", "swish": "silu"}
    return (ops.Elementwise(functions.get(name, name.lower()), elements),)


@rule(" ".join(FUNCTIONS))
def elementwise(site: Site) -> ops.Elementwise:
    operands, op_type = site.present(), site.op_type
    dtype = BOOL if op_type in _GIVE_BOOL else site[0].dtype
    folded = "FMod" if site.attribute("fmod") else op_type
    size = give_elementwise(site, operands, dtype, folded).size
    repeats = len(operands) - 1 if op_type in ("Sum", "Max", "Min") else 1
    return ops.Elementwise(FUNCTIONS[op_type], size * repeats, site[0].dtype.kind)


@rule("Mean")
def mean(site: Site) -> ops.Reduce:
    return ops.Reduce(
        "mean", give_elementwise(site, site.present(), site[0].dtype).size, len(site.inputs)
    )


@rule("Pow")
def power(site: Site) -> ops.Elementwise:
    size = give_elementwise(site, [site[0], site[1]], site[0].dtype, "Pow").size
    return ops.Elementwise("pow", size, site[0].dtype.kind, _whole_number(site[1].cells))


def _whole_number(cells: list[Cell] | None) -> int | None:
    """The whole number that every cell is, if there is one."""
    if not cells or len(set(cells)) > 1 or not isinstance(number := cells[0], int | float):
        return None
    return int(number) if abs(number) < 2**31 and number == int(number) else None


@rule("Where")
def where(site: Site) -> ops.Elementwise:
    size = give_elementwise(site, [site[0], site[1], site[2]], site[1].dtype, "Where").size
    return ops.Elementwise("select", size, site[1].dtype.kind)


@rule("Clip")
def clip(site: Site) -> ops.Elementwise:
    cells = site[0].worth_following()
    limits = 0
    for index, name, op_type in ((1, "min", "Max"), (2, "max", "Min")):
        limits += site.has(index) or name in site.attributes
        if cells is not None and (limit := site.cells(index, name)):
            cells = [
                evaluate(op_type, (c, limit[0]), site[0].dtype, site.dims.is_size) for c in cells
            ]
    return ops.Elementwise(
        "max", site.give(site[0].dtype, site[0].shape, cells).size * limits, site[0].dtype.kind
    )


@rule("Cast CastLike BitCast")
def cast(site: Site) -> ops.Elementwise:
    source = site[0]
    dtype = site[1].dtype if site.op_type == "CastLike" else dtype_of(site.required("to"))
    if dtype == source.dtype:
        site.give_copy(source)
    elif source.value.type.shape is None:
        site.give(dtype, None).lost_at = source.lost_at or source.value.name
    else:
        result = give_elementwise(
            site, [source], dtype, "" if site.op_type == "BitCast" else "Cast"
        )
        if result.cells and source.dtype.kind == "float" and dtype.kind == "int":
            result.cells = [c.truncated() if isinstance(c, Unknown) else c for c in result.cells]
        if source.fill in (0, 1) and site.op_type != "BitCast":
            result.fill = source.fill
        if source.dtype == BOOL:
            result.nonzero = source.nonzero_count()
    return ops.Elementwise("cast", source.size, source.dtype.kind)


def _gelu_function(site: Site) -> str:
    tanh = site.op_type == "FastGelu" or site.attribute("approximate") == "tanh"
    return "gelu_tanh" if tanh else "gelu"


def _swish_function(site: Site) -> str:
    default = 1.702 if site.op_type == "QuickGelu" else 1.0
    return "silu" if site.attribute("alpha", default) == 1 else "quick_gelu"


@rule("Gelu")
@rule("Gelu FastGelu BiasGelu", MICROSOFT)
def gelu(site: Site) -> ops.Elementwise | ops.Op:
    size = site.give_like(site[0]).size
    bias = [ops.Elementwise("add", size)] if site.has(1) else []
    return ops.fuse(ops.Elementwise(_gelu_function(site), size), *bias)


@rule("Swish")
@rule("QuickGelu", MICROSOFT)
def swish(site: Site) -> ops.Elementwise:
    return ops.Elementwise(_swish_function(site), site.give_like(site[0]).size)


@rule("GeGLU SwiGLU")
def gated(site: Site) -> ops.Op:
    size = site.give_like(site[0]).size
    function = _gelu_function(site) if site.op_type == "GeGLU" else _swish_function(site)
    return ops.fuse(ops.Elementwise(function, size), ops.Elementwise("mul", size))


@rule("BiasSplitGelu", MICROSOFT)
def bias_split_gelu(site: Site) -> ops.Op:
    half = site.give(site[0].dtype, (*site[0].shape[:-1], site[0].shape[-1] // 2)).size
    parts = {"gelu": half, "add": site[0].size, "mul": half}
    return ops.fuse(*(ops.Elementwise(function, size) for function, size in parts.items()))


@rule("BiasAdd", MICROSOFT)
def bias_add(site: Site) -> ops.Elementwise:
    return ops.Elementwise("add", 2 * site.give_like(site[0]).size)


@rule("Dropout")
def dropout(site: Site) -> ops.View | ops.Elementwise | ops.Routine:
    training = site.cells(2) or [0]
    size = site.give_like(site[0]).size
    site.give(BOOL if site.opset >= 10 else site[0].dtype, site[0].shape)
    if training == [0]:
        return ops.Elementwise("select", size) if site.wants(1) else ops.View()
    # A flag that is only known at run time may turn the work off.
    return ops.Elementwise("mul", 2 * size) if training == [1] else ops.Routine("dropout", 1, size)


@rule("Trilu")
@rule("Trilu", MICROSOFT)
def triangle(site: Site) -> ops.Elementwise:
    return ops.Elementwise("select", site.give_like(site[0]).size, site[0].dtype.kind)


@rule("RotaryEmbedding")
@rule("RotaryEmbedding", MICROSOFT)
def rotary_embedding(site: Site) -> ops.Elementwise:
    shape = site.give_like(site[0]).shape
    rotated = 2 * site[2].shape[-1]  # input 2 is a cache of half the rotated width in both domains
    heads = site.attribute("num_heads") or shape[-1] // rotated
    vectors = sym.product(shape[:-1]) * (heads if len(shape) == 3 else 1)
    return ops.Elementwise("rotary", vectors * (site.attribute("rotary_embedding_dim") or rotated))
