"""Time of the JAX reader on a 12-layer transformer, as ratios to JAX's and Pallas' own.

Each figure is the least CPU time over interleaved rounds. Every round traces afresh, with JAX's
caches of jax.numpy's inner functions warm, which is the case that favours the peers.
"""

import functools
import gc
import sys
import time

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

import tensorgauge
from tensorgauge import pallas

LAYERS, WIDTH, HEADS, BATCH, LENGTH = 12, 768, 12, 8, 512
ROUNDS = 25
MAX_SHARE_OF_TRACING, MAX_RATIO_TO_PALLAS = 0.25, 1.5


def layer_norm(x, scale, bias):
    centred = x - x.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + 1e-5) * scale + bias


def transformer(params, x):
    for layer in params:
        qkv = layer_norm(x, *layer["norm1"]) @ layer["qkv"]
        q, k, v = (part.reshape(BATCH, LENGTH, HEADS, -1) for part in jnp.split(qkv, 3, -1))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * (WIDTH // HEADS) ** -0.5
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)
        x = x + mixed.reshape(x.shape) @ layer["out"]
        x = x + jax.nn.gelu(layer_norm(x, *layer["norm2"]) @ layer["up"]) @ layer["down"]
    return x


def jitted_layers(params, x):
    block = jax.jit(lambda layer, x: transformer([layer], x))
    for layer in params:
        x = block(layer, x)
    return x


def scanned_layers(params, x):
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *params)
    return jax.lax.scan(lambda x, layer: (transformer([layer], x), None), x, stacked)[0]


def example():
    def shaped(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    layer = {
        **{name: (shaped(WIDTH), shaped(WIDTH)) for name in ("norm1", "norm2")},
        "qkv": shaped(WIDTH, 3 * WIDTH),
        "out": shaped(WIDTH, WIDTH),
        "up": shaped(WIDTH, 4 * WIDTH),
        "down": shaped(4 * WIDTH, WIDTH),
    }
    return [layer] * LAYERS, shaped(BATCH, LENGTH, WIDTH)


def least_times(jobs):
    times = dict.fromkeys(jobs, float("inf"))
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            gc.collect()
            start = time.process_time()
            job()
            times[name] = min(times[name], time.process_time() - start)
    return times


def compare(title, function):
    args = example()
    macs = LAYERS * BATCH * LENGTH * WIDTH * (12 * WIDTH + 2 * LENGTH)
    assert tensorgauge.analyze(function, *args).macs.value == macs
    times = least_times(
        {
            # A new partial each time defeats JAX's cache of whole traces.
            "jax.make_jaxpr": lambda: jax.make_jaxpr(functools.partial(function))(*args),
            "tensorgauge.analyze": lambda: tensorgauge.analyze(function, *args),
            "pl.estimate_cost": lambda: pl.estimate_cost(function, *args),
            "pallas.estimate_cost": lambda: pallas.estimate_cost(function, *args),
        }
    )
    share = times["tensorgauge.analyze"] / times["jax.make_jaxpr"] - 1
    ratio = times["pallas.estimate_cost"] / times["pl.estimate_cost"]
    print(title)
    for name, seconds in times.items():
        print(f"  {name:<22}{seconds * 1e3:8.1f} ms")
    print(f"  work beyond tracing   {share:8.0%} of tracing")
    print(f"  estimate_cost         {ratio:8.2f} x Pallas'")
    return share <= MAX_SHARE_OF_TRACING and ratio <= MAX_RATIO_TO_PALLAS


def main():
    met = compare(
        f"12 layers (targets: {MAX_SHARE_OF_TRACING:.0%}, {MAX_RATIO_TO_PALLAS} x)", transformer
    )
    # JAX traces these layers once, so there is little tracing to compare with.
    compare("12 calls of one jitted layer (no target)", jitted_layers)
    compare("a scan over 12 layers (no target)", scanned_layers)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
