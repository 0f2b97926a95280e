"""Sums, extremes, norms and distances along axes."""

from __future__ import annotations

import math

from tensorgauge import sym
from tensorgauge.ir import Value, ops
from tensorgauge.readers.torch.call import Call, Rule, rows_for, split_axes
from tensorgauge.sym import Dim


def _rows(call: Call) -> tuple[Dim, Dim]:
    """The number of results, and of values under each."""
    if not call.outputs:  # the result is a Python scalar
        return 1, call.size()
    axes = call.arg(1, "dim")
    listed = axes if isinstance(axes, list | tuple) else [axes]
    # In some overloads the second argument is no axis, so the split is checked against the result.
    if all(type(axis) is int for axis in listed):
        rows, width = split_axes(call.shape(), listed)
        if rows == call.out_size:
            return rows, width
    return call.out_size, 0 if call.out_size == 0 else call.size() // call.out_size


def _reduce(*functions: str) -> Rule:
    return lambda call: ops.fuse(*(ops.Reduce(name, *_rows(call), call.kind) for name in functions))


def _extreme(function: str) -> Rule:
    """`max` of two tensors is elementwise."""
    return lambda call: (
        ops.Elementwise(function, call.out_size, call.kind)
        if isinstance(call.arg(1, "other"), Value)
        else ops.Reduce(function, *_rows(call), call.kind)
    )


def _after(functions: str, reduction: str) -> Rule:
    return lambda call: ops.fuse(
        ops.Reduce(reduction, *_rows(call), call.kind), *call.each(functions, call.size())
    )


def _cumulative(function: str) -> Rule:
    return lambda call: ops.Reduce(
        function, *split_axes(call.shape(), call.arg(1, "dim")), call.kind
    )


def _log_cumulative(call: Call) -> ops.Op:
    rows, width = split_axes(call.shape(), call.arg(1, "dim"))
    return ops.fuse(*call.each("logaddexp", rows * sym.maximum(width - 1, 0)))


def _norm_parts(call: Call, order: object, rows: Dim, width: Dim) -> list[ops.Op]:
    if order in (math.inf, -math.inf):
        return [ops.Reduce("max", rows, width, call.kind), *call.each("abs", rows * width)]
    if order == 0:
        return [ops.Reduce("sum", rows, width, call.kind), *call.each("compare", rows * width)]
    function = "l1" if order == 1 else "l2" if order in (2, "fro") else "lp"
    return [ops.Reduce(function, rows, width, call.kind)]


def _norm(call: Call) -> ops.Op:
    order = call.arg(1, "p" if call.operator == "aten.norm" else "ord")
    axes = call.arg(2, "dim")
    of_matrix = call.operator == "aten.linalg_matrix_norm" or (
        call.operator == "aten.linalg_norm" and len(axes or call.shape()) == 2
    )
    if order == "nuc" or (of_matrix and order in (2, -2)):
        m, n = call.shape()[-2:]
        return ops.Routine("svd", call.out_size, m, n, call.kind)
    if of_matrix and order not in (None, "fro"):
        order = 1  # the largest of the rows' or the columns' sums
    return ops.fuse(*_norm_parts(call, 2 if order is None else order, *_rows(call)))


def _distances(call: Call, order: object, pairs: Dim, width: Dim) -> ops.Op:
    return ops.fuse(*_norm_parts(call, order, pairs, width), *call.each("sub", pairs * width))


def _last_axis_distance(position: int) -> Rule:
    return lambda call: _distances(
        call, call.arg(position, "p", 2), call.out_size, call.shape()[-1]
    )


def _distance_backward(call: Call) -> ops.Op:
    """For each pair and axis: the difference, scaled by gradient over distance, and summed."""
    order = call.arg(3 if call.operator == "aten._cdist_backward" else 2, "p")
    functions = "sub mul div add" if order == 2 else "sub abs pow mul mul div add"
    return ops.fuse(*call.each(functions, call.size() * call.out_shape[-1]))


def _renorm(call: Call) -> ops.Op:
    width, rows = split_axes(call.shape(), call.arg(2, "dim"))
    return ops.fuse(*_norm_parts(call, call.arg(1, "p"), rows, width), *call.each("mul"))


def _trapezoid(call: Call) -> ops.Op:
    rows, width = split_axes(call.shape(), call.named.get("dim", -1))
    return ops.fuse(*call.each("add mul add", rows * sym.maximum(width - 1, 0)))


def _euclidean_by_product(call: Call) -> ops.Op:
    """|a|^2 + |b|^2 - 2ab as one product, whose operands gain a column for each norm."""
    *batch, m, n = call.out_shape
    width = call.shape()[-1]
    return ops.fuse(
        ops.Contraction(sym.product(batch), m, n, width + 2),
        ops.Reduce("sum_square", sym.product(batch) * (m + n), width),
        *call.each("max sqrt"),
    )


def _cdist(call: Call) -> ops.Op:
    """PyTorch turns to a matrix product for p = 2 once either side has more than 25 rows."""
    mode, (m, n) = call.arg(3, "compute_mode", 0), call.out_shape[-2:]
    large = any(not isinstance(rows, int) or rows > 25 for rows in (m, n))
    if call.arg(2, "p", 2) == 2 and (mode == 1 or (mode == 0 and large)):
        return _euclidean_by_product(call)
    return _last_axis_distance(2)(call)


def _cosine_similarity(call: Call) -> ops.Op:
    axis, rank = call.arg(2, "dim", 1), max(len(call.shape(0)), len(call.shape(1)))
    shapes = [(1,) * (rank - len(shape)) + shape for shape in (call.shape(0), call.shape(1))]
    width = sym.maximum(*(shape[axis] for shape in shapes))
    return ops.fuse(
        ops.Reduce("weighted", call.out_size, width),
        ops.Normalize("l2", 2 * call.out_size, width),
    )


def _diff(call: Call) -> ops.Op:
    rows, width = split_axes(call.out_shape, call.arg(2, "dim", -1))
    order = call.arg(1, "n", 1)
    return ops.fuse(*call.each("sub", rows * (order * width + order * (order - 1) // 2)))


def _bisect(boundaries: int) -> Rule:
    def rule(call: Call) -> ops.Op:
        return ops.Routine("search", call.out_size, call.shape(boundaries)[-1], 1, call.kind)

    return rule


RULES: dict[str, Rule] = {
    **rows_for(_reduce("sum"), "sum sum_to_size"),
    **{f"aten.{name}": _reduce(name) for name in ("mean", "prod", "var", "std")},
    "aten.var_mean": _reduce("var"),
    "aten.std_mean": _reduce("std"),
    "aten.amax": _reduce("max"),
    "aten.amin": _reduce("min"),
    "aten.max": _extreme("max"),
    "aten.min": _extreme("min"),
    **rows_for(_reduce("min", "max"), "aminmax _aminmax"),
    **rows_for(_reduce("argmax"), "argmax argmin"),
    **rows_for(_reduce("logical"), "any all _is_all_true _is_any_true"),
    **rows_for(_reduce("log_sum_exp"), "logsumexp special_logsumexp"),
    **rows_for(_after("compare", "logical"), "count_nonzero equal"),
    "aten.allclose": _after("sub abs abs mul add compare", "logical"),
    "aten.nansum": _after("compare", "sum"),
    "aten.nanmean": _after("compare", "mean"),
    "aten.trace": lambda call: ops.Reduce("sum", 1, sym.minimum(*call.shape()), call.kind),
    "aten.cumsum": _cumulative("sum"),
    "aten.cumprod": _cumulative("prod"),
    "aten.cummax": _cumulative("max"),
    "aten.cummin": _cumulative("min"),
    **rows_for(_log_cumulative, "logcumsumexp _logcumsumexp"),
    **rows_for(_norm, "norm linalg_norm linalg_vector_norm linalg_matrix_norm"),
    **rows_for(_reduce("l2"), "frobenius_norm norm_except_dim"),
    **rows_for(_cdist, "cdist _cdist_forward"),
    **rows_for(_last_axis_distance(1), "pdist _pdist_forward"),
    **rows_for(_distance_backward, "_cdist_backward _pdist_backward"),
    **rows_for(_trapezoid, "trapezoid trapz cumulative_trapezoid"),
    "aten.renorm": _renorm,
    "aten._euclidean_dist": _euclidean_by_product,
    "aten.pairwise_distance": _last_axis_distance(2),
    "aten.dist": lambda call: _distances(
        call, call.arg(2, "p", 2), 1, sym.maximum(call.size(0), call.size(1))
    ),
    "aten.cosine_similarity": _cosine_similarity,
    "aten.diff": _diff,
    "aten.searchsorted": _bisect(0),
    "aten.bucketize": _bisect(1),
    "aten.bincount": lambda call: ops.fuse(*call.each("add", call.size())),
    "aten.histc": lambda call: ops.fuse(*call.each("sub mul div add", call.size())),
    **rows_for(
        _reduce("min", "max"),
        "choose_qparams choose_qparams_symmetric choose_qparams_per_token "
        "choose_qparams_per_token_asymmetric",
        "quantized_decomposed",
    ),
    "torchao.choose_qparams_affine": _reduce("min", "max"),
}
