"""Which engine a profile belongs to, and which layer each time belongs to."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tensorgauge.errors import UsageError
from tensorgauge.readers.tensorrt.records import Engine, Layer, Profile, Timing
from tensorgauge.readers.tensorrt.spelling import message_of

# TensorRT 10 times each kernel of a compiled (Myelin) layer, as "..._myl<layer>_<kernel>".
_COMPILED_KERNEL = re.compile(r"_myl([0-9]{1,9})_[0-9]{1,9}$")


def match_times(
    layers: Sequence[Layer], profile: Profile
) -> tuple[dict[int, list[Timing]], list[Timing]]:
    """The times of each layer, by its position, and the times that no layer claims."""
    positions: dict[str, list[int]] = defaultdict(list)
    for position in reversed(range(len(layers))):
        positions[layers[position].name.strip()].append(position)
    listed = [position for position, layer in enumerate(layers) if not layer.recovered]
    times: dict[int, list[Timing]] = defaultdict(list)
    unmatched = []
    respelled: dict[str, int] | None = None
    for timing in profile.timings:
        if named := positions.get(timing.name.strip()):
            # Layers that share a name take its times in order.
            times[named.pop() if len(named) > 1 else named[0]].append(timing)
            continue
        kernel = _COMPILED_KERNEL.search(timing.name)
        owner = listed[int(kernel[1])] if kernel and int(kernel[1]) < len(listed) else None
        if owner is not None and layers[owner].name.startswith("{ForeignNode"):
            times[owner].append(timing)
            continue
        respelled = _other_spellings(layers) if respelled is None else respelled
        if (owner := respelled.get(timing.name.strip().casefold())) is not None:
            times[owner].append(timing)
        else:
            unmatched.append(timing)
    return dict(times), unmatched


def is_compiled_kernel(timing: Timing, layer: Layer) -> bool:
    return timing.name.strip() != layer.name.strip() and bool(_COMPILED_KERNEL.search(timing.name))


def _other_spellings(layers: Sequence[Layer]) -> dict[str, int]:
    """Aliases, and names in any case or less what looks like a logger's prefix, where unique."""
    owners: dict[str, set[int]] = defaultdict(set)
    for position, layer in enumerate(layers):
        for name in filter(None, (layer.name, layer.alias, message_of(layer.name))):
            owners[name.strip().casefold()].add(position)
    return {name: min(found) for name, found in owners.items() if len(found) == 1}


def best_engine(profile: Profile, engines: Sequence[Engine]) -> Engine | None:
    """The first of those whose layers agree most with `profile`. None if none agrees at all."""

    def agreement(engine: Engine) -> float:
        times, unmatched = match_times(engine.layers, profile)
        return len(times) / max(len(engine.layers) + len(unmatched), 1)

    best = max(engines, key=agreement, default=None)
    return best if best and agreement(best) else None


def assign(profiles: Sequence[tuple[str, Profile]], engines: Sequence[Engine]) -> None:
    """Give each named profile to an engine: by layer names, and in order where those tie."""
    if len(profiles) > len(engines):
        raise UsageError(
            f"{len(profiles)} profiles were given for {len(engines)} "
            f"engine{'s' * (len(engines) != 1)}; give at most one for each"
        )
    free = list(engines)
    for source, profile in profiles:
        engine = best_engine(profile, free)
        if engine is None:
            warnings.warn(
                f"{source}: names none of the engine's layers; is it from another build?",
                stacklevel=1,
            )
            engine = free[0]
        engine.profile = profile
        free = [other for other in free if other is not engine]
    untimed = [engine for engine in free if not engine.profile]
    for engine in engines if untimed else ():
        if any(engine.profile is profile for _, profile in profiles):
            _pass_on_leftovers(engine, untimed)


def _pass_on_leftovers(engine: Engine, others: Sequence[Engine]) -> None:
    """One profiler can serve several engines, and then its file holds the times of them all."""
    profile = engine.profile
    assert profile
    left = match_times(engine.layers, profile)[1]
    for other in others:
        if left and not other.profile:
            times, left = match_times(other.layers, Profile(left))
            if taken := [timing for timings in times.values() for timing in timings]:
                other.profile = replace(profile, timings=taken)
                gone = set(taken)
                profile.timings = [timing for timing in profile.timings if timing not in gone]
