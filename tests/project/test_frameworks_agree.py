"""One model written three ways has one count of MACs and parameters."""

import pytest
from support.onnx_models import build

from tensorgauge import analyze

CNN_WEIGHTS = {
    "w1": (8, 3, 3, 3),
    "b1": (8,),
    "w2": (8, 1, 3, 3),
    "w3": (8, 4, 2, 2),
    "w4": (4, 10),
}
# On [2, 3, 16, 16]: a strided, a depthwise and a transposed convolution, a mean and a product.
CNN_MACS = 2 * (64 * 8 * 27 + 64 * 8 * 9 + 64 * 8 * 4 * 4 + 40)
CNN_PARAMETERS = 216 + 8 + 72 + 128 + 40

BLOCK_WEIGHTS = {
    "g": (32,),
    "b": (32,),
    "qkv": (32, 96),
    "out": (32, 32),
    "up": (32, 128),
    "down": (128, 32),
}
# On [2, 10, 32], with four heads.
BLOCK_MACS = 20 * 12 * 32 * 32 + 2 * 4 * 10 * 10 * (8 + 8)
BLOCK_PARAMETERS = 64 + 12 * 32 * 32


def onnx_cnn():
    text = """(float[2, 3, 16, 16] x) => (float[] y) {
        a = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w1, b1)\n r = Relu(a)
        d = Conv<group=8, pads=[1, 1, 1, 1]>(r, w2)\n u = ConvTranspose<strides=[2, 2]>(d, w3)
        p = GlobalAveragePool(u)\n f = Flatten(p)\n y = MatMul(f, w4) }"""
    return analyze(build(text, **CNN_WEIGHTS))


def onnx_block():
    text = """(float[2, 10, 32] x) => (float[] y) {
        n = LayerNormalization(x, g, b)\n p = MatMul(n, qkv)
        q, k, v = Split<axis=2, num_outputs=3>(p)
        a = Attention<q_num_heads=4, kv_num_heads=4>(q, k, v)\n o = MatMul(a, out)\n h = Add(x, o)
        u = MatMul(h, up)\n e = Gelu(u)\n d = MatMul(e, down)\n y = Add(h, d) }"""
    return analyze(build(text, 23, **BLOCK_WEIGHTS))


def torch_cnn():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 1, groups=8, bias=False)),
        nn.ConvTranspose2d(8, 4, 2, 2, bias=False),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 10, bias=False)),
    )
    return analyze(model, torch.empty(2, 3, 16, 16))


def torch_block():
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            for name, shape in BLOCK_WEIGHTS.items():
                self.register_parameter(name, torch.nn.Parameter(torch.empty(shape)))

        def forward(self, x):
            packed = functional.layer_norm(x, (32,), self.g, self.b) @ self.qkv
            heads = functional.scaled_dot_product_attention(
                *packed.view(2, 10, 3, 4, 8).permute(2, 0, 3, 1, 4)
            )
            h = x + heads.transpose(1, 2).flatten(2) @ self.out
            return h + functional.gelu(h @ self.up) @ self.down

    return analyze(Block(), torch.empty(2, 10, 32))


def jax_report(function, weights, shape):
    import jax

    params = {name: jax.ShapeDtypeStruct(size, "float32") for name, size in weights.items()}
    return analyze(function, params, jax.ShapeDtypeStruct(shape, "float32"))


def jax_cnn():
    jax = pytest.importorskip("jax")
    conv, pads = jax.lax.conv_general_dilated, ((1, 1), (1, 1))

    def cnn(params, x):
        x = jax.nn.relu(conv(x, params["w1"], (2, 2), pads) + params["b1"][:, None, None])
        x = conv(x, params["w2"], (1, 1), pads, feature_group_count=8)
        x = jax.lax.conv_transpose(x, params["w3"], (2, 2), "VALID", None, ("NCHW", "IOHW", "NCHW"))
        return x.mean((2, 3)) @ params["w4"]

    return jax_report(cnn, CNN_WEIGHTS, (2, 3, 16, 16))


def jax_block():
    jax = pytest.importorskip("jax")

    def block(params, x):
        packed = (jax.nn.standardize(x) * params["g"] + params["b"]) @ params["qkv"]
        heads = jax.nn.dot_product_attention(
            *packed.reshape(2, 10, 3, 4, 8).transpose(2, 0, 1, 3, 4)
        )
        h = x + heads.reshape(2, 10, 32) @ params["out"]
        return h + jax.nn.gelu(h @ params["up"]) @ params["down"]

    return jax_report(block, BLOCK_WEIGHTS, (2, 10, 32))


@pytest.mark.parametrize("make", [onnx_cnn, torch_cnn, jax_cnn])
def test_cnn(make):
    report = make()
    assert (report.macs.value, report.parameters.value, report.gaps) == (
        CNN_MACS,
        CNN_PARAMETERS,
        [],
    )


@pytest.mark.parametrize("make", [onnx_block, torch_block, jax_block])
def test_transformer_block(make):
    report = make()
    assert (report.macs.value, report.parameters.value, report.gaps) == (
        BLOCK_MACS,
        BLOCK_PARAMETERS,
        [],
    )
