"""Write the weightless models behind `example:resnet18` and `example:gpt2`.

Each weight has its real shape, and points into a data file that does not exist.
"""

from pathlib import Path

from onnx import TensorProto, checker, helper

FOLDER = Path(__file__).resolve().parents[1] / "src" / "tensorgauge" / "examples"


class Net:
    def __init__(self):
        self.nodes, self.weights = [], []

    def weight(self, name, *shape):
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="absent")
        self.weights.append(tensor)
        return name

    def add(self, op_type, name, inputs, outputs=None, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, outputs or [name], name, **attributes))
        return outputs[0] if outputs else name

    def model(self, name, inputs, outputs):
        graph = helper.make_graph(self.nodes, name, inputs, outputs, self.weights)
        for node in self.nodes:
            checker.check_node(node)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)


def floats(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def resnet18():
    net = Net()

    def conv_norm(x, scope, index, before, after, size, stride):
        conv, norm = f"{scope}/conv{index}", f"{scope}/bn{index}"
        weight = net.weight(f"{conv}.weight", after, before, size, size)
        x = net.add("Conv", conv, [x, weight], strides=[stride] * 2, pads=[size // 2] * 4)
        parts = [net.weight(f"{norm}.{part}", after) for part in ("scale", "bias", "mean", "var")]
        return net.add("BatchNormalization", norm, [x, *parts])

    x = net.add("Relu", "stem/relu", [conv_norm("image", "stem", "", 3, 64, 7, 2)])
    x = net.add("MaxPool", "stem/pool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    before = 64
    for stage, after in enumerate((64, 128, 256, 512), 1):
        for block in range(2):
            scope, stride = f"layer{stage}/{block}", 1 if before == after else 2
            y = net.add(
                "Relu", f"{scope}/relu1", [conv_norm(x, scope, 1, before, after, 3, stride)]
            )
            y = conv_norm(y, scope, 2, after, after, 3, 1)
            if stride == 2:
                x = conv_norm(x, f"{scope}/downsample", "", before, after, 1, 2)
            x = net.add("Relu", f"{scope}/relu2", [net.add("Add", f"{scope}/add", [x, y])])
            before = after
    x = net.add("Flatten", "head/flatten", [net.add("GlobalAveragePool", "head/pool", [x])])
    weights = [net.weight("head/fc.weight", 512, 1000), net.weight("head/fc.bias", 1000)]
    net.add("Gemm", "head/fc", [x, *weights], ["logits"])
    return net.model(
        "resnet18", [floats("image", "batch", 3, 224, 224)], [floats("logits", "batch", 1000)]
    )


def gpt2():
    net, width, heads, vocabulary = Net(), 768, 12, 50257

    def linear(x, scope, before, after):
        x = net.add("MatMul", f"{scope}/matmul", [x, net.weight(f"{scope}.weight", before, after)])
        return net.add("Add", f"{scope}/add", [x, net.weight(f"{scope}.bias", after)])

    def norm(x, name):
        weights = [net.weight(f"{name}.{part}", width) for part in ("scale", "bias")]
        return net.add("LayerNormalization", name, [x, *weights])

    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "seq"])
        for name in ("tokens", "positions")
    ]
    outputs = [floats("logits", "batch", "seq", vocabulary)]
    table = net.weight("embed/tokens.weight", vocabulary, width)
    tokens = net.add("Gather", "embed/tokens", [table, "tokens"])
    places = net.add(
        "Gather",
        "embed/positions",
        [net.weight("embed/positions.weight", 1024, width), "positions"],
    )
    x = net.add("Add", "embed/add", [tokens, places])
    for layer in range(12):
        scope = f"h.{layer}"
        past, present = (
            [f"{when}.{layer}.{part}" for part in ("key", "value")] for when in ("past", "present")
        )
        inputs += [floats(name, "batch", heads, "past", 64) for name in past]
        outputs += [floats(name, "batch", heads, "past + seq", 64) for name in present]
        parts = [f"{scope}/attn/{part}" for part in "qkv"]
        y = linear(norm(x, f"{scope}/ln_1"), f"{scope}/attn/qkv", width, 3 * width)
        net.add("Split", f"{scope}/attn/split", [y], parts, axis=-1, num_outputs=3)
        name = f"{scope}/attn/attention"
        y = net.add(
            "Attention",
            name,
            [*parts, "", *past],
            [name, *present],
            q_num_heads=heads,
            kv_num_heads=heads,
            is_causal=1,
        )
        x = net.add("Add", f"{scope}/add_1", [x, linear(y, f"{scope}/attn/proj", width, width)])
        y = linear(norm(x, f"{scope}/ln_2"), f"{scope}/mlp/up", width, 4 * width)
        y = net.add("Gelu", f"{scope}/mlp/gelu", [y], approximate="tanh")
        x = net.add("Add", f"{scope}/add_2", [x, linear(y, f"{scope}/mlp/down", 4 * width, width)])
    net.add(
        "Einsum", "head/logits", [norm(x, "head/ln"), table], ["logits"], equation="bsd,vd->bsv"
    )
    return net.model("gpt2", inputs, outputs)


if __name__ == "__main__":
    for build in (resnet18, gpt2):
        (FOLDER / f"{build.__name__}.onnx").write_bytes(build().SerializeToString())
