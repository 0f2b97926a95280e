"""Seeded packing problems, for tests and benchmarks."""

import random

from tensorgauge.packing import Buffer


def tiling(seed, count, *, side=1024, dropped=0.0):
    """A square cut into about `count` pieces, so they fit in `side` bytes by construction."""
    rng = random.Random(seed)
    pieces = [(0, side, 0, side)]
    while len(pieces) < count:
        weights = [((b - a) * (d - c)) ** 0.5 for a, b, c, d in pieces]
        (at,) = rng.choices(range(len(pieces)), weights)
        a, b, c, d = pieces[at]
        kind = rng.random()
        if kind < 0.25 and b - a > 3 and d - c > 3:  # a pinwheel, which no straight cut divides
            x1, x2 = sorted(rng.sample(range(a + 1, b), 2))
            y1, y2 = sorted(rng.sample(range(c + 1, d), 2))
            blades = [(a, x2, c, y1), (x2, b, c, y2), (x1, b, y2, d), (a, x1, y1, d)]
            pieces[at : at + 1] = [*blades, (x1, x2, y1, y2)]
        elif kind < 0.7 and b - a > 1:
            x = rng.randrange(a + 1, b)
            pieces[at : at + 1] = [(a, x, c, d), (x, b, c, d)]
        elif d - c > 1:
            y = rng.randrange(c + 1, d)
            pieces[at : at + 1] = [(a, b, c, y), (a, b, y, d)]
    rng.shuffle(pieces)
    return [
        Buffer(str(number), a, b, d - c)
        for number, (a, b, c, d) in enumerate(pieces)
        if rng.random() >= dropped
    ]


def inference(seed, count):
    """One buffer a step. Most die at once, and some are skip connections."""
    rng = random.Random(seed)
    return [
        Buffer(str(i), i, i + rng.choice([2, 2, 2, 3, 4, 9, 40]), 64 * rng.randint(1, 4096))
        for i in range(count)
    ]


def training(seed, count):
    """A third of the buffers are kept for a backward pass, so overlaps grow as `count` squared."""
    rng = random.Random(seed)
    return [
        Buffer(
            str(i),
            i,
            count - i + rng.randint(0, 5) if 2 * i < count and i % 3 else i + rng.randint(2, 4),
            64 * rng.randint(1, 4096),
        )
        for i in range(count)
    ]


def scattered(seed, count):
    """Lifetimes of any length anywhere."""
    rng = random.Random(seed)
    spans = (sorted(rng.sample(range(count), 2)) for _ in range(count))
    return [Buffer(str(i), *span, 64 * rng.randint(1, 4096)) for i, span in enumerate(spans)]
