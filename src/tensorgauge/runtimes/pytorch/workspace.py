"""The memory that a kernel takes for itself while it runs, beside its operands and results."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import prod
from operator import gt
from typing import Any

from tensorgauge._util.units import MIB, round_up
from tensorgauge.ir import Node, Value, ops
from tensorgauge.runtimes.pytorch.target import Target

_Rule = Callable[[Node, Target], int]
_GATES = {"rnn": 1, "gru": 3, "lstm": 4}
_WORD = 4  # kernels accumulate in float32

# These make a contiguous copy of an operand that is not.
_NEED_CONTIGUOUS = frozenset(
    f"aten.{name}"
    for name in (
        *("native_layer_norm", "native_layer_norm_backward", "embedding_dense_backward"),
        *("_fused_rms_norm", "_fused_rms_norm_backward", "_softmax", "_safe_softmax"),
        *("_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data"),
    )
)


def blas_workspace(target: Target) -> int:
    """Return what cuBLAS keeps for each thread that has multiplied matrices."""
    return 32 * MIB if target.capability >= (9, 0) else 8 * MIB + MIB // 8


def uses_blas(node: Node) -> bool:
    return isinstance(ops.main_part(node.op), ops.Contraction)


def kernel_workspace(node: Node, target: Target) -> int:
    """Return the bytes that the node's kernel allocates and frees again. Its sizes are numbers."""
    by_name, by_op = (_ON_CUDA, _OPS_ON_CUDA) if target.caches else (_ON_CPU, _OPS_ON_CPU)
    rule = by_name.get(node.native) or by_op.get(type(ops.main_part(node.op)))
    own = rule(node, target) if rule and node.inputs and node.outputs else 0
    if node.details.input_layouts and node.native in _NEED_CONTIGUOUS:
        operands = (value for value in node.inputs if value.role != "weight")
        pairs = zip(operands, node.details.input_layouts, strict=False)
        own += sum(_bytes(value) for value, layout in pairs if layout)
    return own


def _bytes(value: Value) -> int:
    return value.type.nbytes.min


def _shape(value: Value) -> Any:
    return value.type.shape or ()


def _width(value: Value) -> int:
    return max((value.type.dtype.bits or 8) // 8, 1)


def _conv_operands(node: Node) -> tuple[Any, int, int, int]:
    """Return the convolution, and the bytes of its input, its output and its weights."""
    op: Any = ops.main_part(node.op)
    width = _width(node.outputs[0])
    data = op.batch * op.in_channels * prod(op.input) * width
    result = op.batch * op.out_channels * prod(op.output) * width
    weights = op.in_channels // op.groups * op.out_channels * prod(op.kernel) * width
    return op, data, result, weights


def _is_channels_last(node: Node) -> bool:
    return "channels_last" in node.details.output_layouts


def _cudnn_convolution(node: Node, target: Target) -> int:
    """Tensor cores work in channels-last, so cuDNN transposes all three tensors of any other."""
    op, data, result, weights = _conv_operands(node)
    on_tensor_cores = target.capability >= (8, 0) or _width(node.outputs[0]) == 2
    if _is_channels_last(node) or not on_tensor_cores or 1 < op.groups == op.in_channels:
        return 0
    is_product = prod(op.kernel) == 1 and op.input == op.output and prod(op.input) % 2 == 0
    is_thin = min(op.in_channels, op.out_channels) * prod(op.kernel) <= 32
    return 0 if is_product or is_thin else data + result + weights


def _fused_attention(node: Node, target: Target) -> int:
    """The backward pass sums the queries' gradient in float32, and gives each head its own keys."""
    op: Any = ops.main_part(node.op)
    if not op.backward:
        return 0
    heads = op.batch * op.heads
    rows, size = op.queries, op.key_dim
    if "flash" in node.native:
        rows, size = round_up(rows, 128), round_up(size, 32)
    own = heads * rows * (size + 1) * _WORD
    keys = _shape(node.inputs[2]) if len(node.inputs) > 2 else ()
    if keys and prod(keys) < heads * op.keys * op.key_dim:
        own += heads * op.keys * (op.key_dim + op.value_dim) * _width(node.inputs[2])
    return int(own)


def _cudnn_rnn(node: Node, target: Target) -> int:
    """The gates of every step, for the layers that run side by side."""
    if node.native.endswith("_backward"):
        return 0
    layers: list[Any] = [op for op in ops.parts_of(node.op) if isinstance(op, ops.Recurrent)]
    gates = (
        op.steps * op.batch * op.directions * op.hidden_size * _GATES[op.cell] for op in layers
    )
    return int(sum(gates)) * _width(node.outputs[0])


def _column_sums(node: Node, target: Target) -> int:
    """A long reduction over leading axes, such as a bias's gradient, is staged in global memory.

    The sizes are those of ReduceConfig in ATen/native/cuda/Reduce.cuh.
    """
    op: Any = ops.main_part(node.op)
    if op.rows < 2 or _shape(node.inputs[0])[-1:] != _shape(node.outputs[0])[-1:]:
        return 0
    per_thread, columns = op.width // 4, 128  # a block is 4 rows of 128 columns
    if per_thread < 256:
        return 0
    resident, grid = target.threads // 128, -(-op.rows // columns)
    if grid > resident:
        return 0
    blocks = max(min(-(-resident // grid), -(-per_thread // 16)), -(-per_thread // 256))
    return int(op.rows * blocks * columns * _WORD) if blocks > 1 else 0


def _embedding_gradient(node: Node, target: Target) -> int:
    """Beyond 3,072 indices they are sorted, and each run of up to ten is summed on its own."""
    indices = prod(_shape(node.inputs[1]))
    rows, width = _shape(node.outputs[0])
    return 0 if indices <= 3072 else int(indices // 10 + min(indices, rows)) * width * _WORD


def _dequantized_weights(node: Node, target: Target) -> int:
    """Beyond a few rows, bitsandbytes unpacks the whole matrix and calls cuBLAS."""
    op: Any = ops.main_part(node.op)
    return int(op.n * op.k) * _width(node.outputs[0]) if op.m > 4 else 0


def _sort(node: Node, target: Target) -> int:
    return sum(map(_bytes, node.outputs))


def _infinity_mask(node: Node, target: Target) -> int:
    return int(prod(_shape(node.outputs[0])))


def _like_result(node: Node, target: Target) -> int:
    return _bytes(node.outputs[0])


def _promoted_operand(node: Node, target: Target) -> int:
    """A reduction casts its operand to the result's type, except from 16-bit floats on CUDA."""
    data, result = node.inputs[0], node.outputs[0]
    if data.type.dtype == result.type.dtype or (target.caches and data.type.dtype.kind == "float"):
        return 0
    return int(prod(_shape(data))) * _width(result)


def _cuda_sum(node: Node, target: Target) -> int:
    is_reduction = isinstance(node.op, ops.Reduce)
    return _promoted_operand(node, target) + (_column_sums(node, target) if is_reduction else 0)


def _onednn_convolution(node: Node, target: Target) -> int:
    """oneDNN works on copies in a blocked layout, unless the tensors are channels-last."""
    op, data, result, weights = _conv_operands(node)
    is_gradient = node.native.endswith("_backward")
    if _is_channels_last(node):
        is_wide = is_gradient and 1 < op.groups == op.in_channels and max(op.kernel) > 3
        return weights * (1 + is_wide * _depthwise_padding(op, target))
    if is_gradient:
        return data + result + weights
    return max(data + weights, result)


def _depthwise_padding(op: ops.Conv, target: Target) -> int:
    """Return by how much a wide depthwise filter's gradient is padded, as measured on x86-64.

    Both channel axes fill a vector. With AVX2, a filter larger than its input is unfolded instead.
    """
    if target.simd != "avx2":
        return 16 * 16
    return 0 if any(map(gt, op.kernel, op.input)) else 8 * 8


_EVERYWHERE: Mapping[str, _Rule] = {
    "aten._safe_softmax": _infinity_mask,
    "bitsandbytes.gemm_4bit": _dequantized_weights,
    "aten.cumsum": _promoted_operand,
}
_ON_CUDA: Mapping[str, _Rule] = {
    **_EVERYWHERE,
    "aten.sum": _cuda_sum,
    "aten.mean": _cuda_sum,
    "aten.sort": _sort,
    "aten.embedding_dense_backward": _embedding_gradient,
    "aten._softmax_backward_data": _like_result,  # the product of the gradient and the result
    "aten._cudnn_rnn_backward": _cudnn_rnn,
}
_OPS_ON_CUDA: Mapping[type, _Rule] = {
    ops.Conv: _cudnn_convolution,
    ops.Attention: _fused_attention,
    ops.Recurrent: _cudnn_rnn,
}
_ON_CPU: Mapping[str, _Rule] = {**_EVERYWHERE, "aten.sum": _promoted_operand}
_OPS_ON_CPU: Mapping[type, _Rule] = {ops.Conv: _onednn_convolution}
