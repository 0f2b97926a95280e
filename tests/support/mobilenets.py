"""MobileNet v1 and v2 as ONNX, from the tables of arXiv 1704.04861 and 1801.04381.

Batch norms and ReLU6 are nodes of their own, and every weight is zero.
"""

import numpy
from onnx import TensorProto, helper, numpy_helper


class _Network:
    def __init__(self):
        self.nodes, self.weights = [], []
        self.limits = [self.weight((), 0), self.weight((), 6)]

    def weight(self, shape, fill=0):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(numpy.full(shape, fill, "float32"), name))
        return name

    def node(self, op, *inputs, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv(self, x, inputs, outputs, kernel=1, stride=1, groups=1, *, linear=False):
        weight = self.weight((outputs, inputs // groups, kernel, kernel))
        x = self.node("Conv", x, weight, strides=[stride] * 2, pads=[kernel // 2] * 4, group=groups)
        x = self.node("BatchNormalization", x, *(self.weight((outputs,)) for _ in range(4)))
        return x if linear else self.node("Clip", x, *self.limits)

    def finish(self, name, x, channels):
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        x = self.node("Gemm", x, self.weight((channels, 1000)), self.weight((1000,)))
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])
        logits = helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, 1000])
        graph = helper.make_graph(self.nodes, name, [image], [logits], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def mobilenet_v1():
    net = _Network()
    x, channels = net.conv("image", 3, 32, 3, 2), 32
    stages = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5]
    for outputs, stride in [*stages, (1024, 2), (1024, 1)]:
        x = net.conv(x, channels, channels, 3, stride, channels)
        x, channels = net.conv(x, channels, outputs), outputs
    return net.finish("mobilenet_v1", x, channels)


def mobilenet_v2():
    net = _Network()
    x, channels = net.conv("image", 3, 32, 3, 2), 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, repeats, stride in stages:
        for repeat in range(repeats):
            hidden = channels if outputs == 16 else 6 * channels
            y = x if hidden == channels else net.conv(x, channels, hidden)
            y = net.conv(y, hidden, hidden, 3, 1 if repeat else stride, hidden)
            y = net.conv(y, hidden, outputs, linear=True)
            x, channels = net.node("Add", x, y) if repeat else y, outputs
    return net.finish("mobilenet_v2", net.conv(x, channels, 1280), 1280)
