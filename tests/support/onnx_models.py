"""Small ONNX models written in the onnx package's text syntax."""

import math

import onnx
from onnx import TensorProto, parser


def build(text, opset=21, *, functions="", dtype=TensorProto.FLOAT, **weights):
    """Each keyword is a weight's shape. Its data is zeros, or absent if it is large."""
    imports = f'"": {opset}, "com.microsoft": 1, "custom": 1'
    model = parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> model {text} {functions}"
    )
    for name, shape in weights.items():
        tensor = model.graph.initializer.add(name=name, data_type=dtype, dims=shape)
        if math.prod(shape) <= 1 << 16:
            tensor.raw_data = bytes(
                math.prod(shape) * onnx.helper.tensor_dtype_to_np_dtype(dtype).itemsize
            )
        else:
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="missing.bin")
    return model


def save(model, folder, name="model.onnx"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def mlp():
    """784 to 256 to 10, over `batch`."""
    return build(
        """(float[batch, 784] x) => (float[batch, 10] y) {
            ["net/fc1/MatMul"] a = MatMul(x, w1)
            ["net/fc1/Relu"] b = Relu(a)
            ["net/fc2/MatMul"] y = MatMul(b, w2)
        }""",
        w1=(784, 256),
        w2=(256, 10),
    )


def with_unknown_op(declared="[4, 8]"):
    text = f"""(float[4, 8] x) => (float{declared} y) {{ a = MatMul(x, w)
        [odd] y = custom.Mystery(a) }}"""
    return build(text, w=(8, 8))
