"""Small hand-built models for the timing and comparison tests."""

from tensorgauge.api import save_graph
from tensorgauge.ir import Builder, Dimension, dtype, ops


class Chain:
    """Layers that each read the one before, starting from an input of [rows, width]."""

    def __init__(self, rows, width, dtype_name="float32"):
        self.builder = Builder("chain", "test")
        self.rows = self.builder.dimension(Dimension(rows)) if isinstance(rows, str) else rows
        self.last = self.builder.value("x", dtype(dtype_name), (self.rows, width), "input")

    @property
    def width(self):
        return self.last.type.shape[1]

    def add(self, name, op, native, *operands, width=None, to=None):
        element = dtype(to) if to else self.last.type.dtype
        output = self.builder.value(f"{name}_output", element, (self.rows, width or self.width))
        self.builder.node(name, op, [self.last, *operands], [output], native)
        self.last = output
        return self

    def weight(self, name, shape, dtype_name=None):
        element = dtype(dtype_name) if dtype_name else self.last.type.dtype
        return self.builder.value(name, element, shape, "weight")

    def linear(self, name, width, weight=None, native="MatMul"):
        weight = weight or self.weight(f"{name}.weight", (self.width, width))
        op = ops.Contraction(1, self.rows, width, self.width)
        return self.add(name, op, native, weight, width=width)

    def apply(self, name, function="relu", native="Relu", to=None):
        return self.add(name, ops.Elementwise(function, self.rows * self.width), native, to=to)

    def unknown(self, name):
        return self.add(name, ops.Opaque("Mystery"), "Mystery")

    def finish(self):
        return self.builder.finish([self.last])

    def save(self, path):
        save_graph(self.finish(), path)
        return path


def mlp(widths, names=None, rows=8):
    """A linear layer and a ReLU for each width after the first, numbered as exporters do."""
    chain = Chain(rows, widths[0])
    for position, width in enumerate(widths[1:]):
        name = names[position] if names else position
        chain.linear(f"linear_{name}", width).apply(f"relu_{name}")
    return chain
