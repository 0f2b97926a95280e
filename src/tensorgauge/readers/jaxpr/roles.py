"""Which arrays are parameters, state or inputs. docs/jax.md states the rule."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from tensorgauge.ir.graph import Role

_PARAMETER_NAMES = ("params", "parameters", "weights", "variables")
_OPTIMIZER_NAMES = ("opt_state", "optimizer_state")
_STATE_NAMES = ("batch_stats",)
_OPTIMIZER_TERM = "optimizer_state"
SMALL_TABLE = 64  # elements of an array that may be indices, a shape or coefficients


class Slot(NamedTuple):
    """What an array is to the model."""

    name: str
    role: Role
    term: str = ""
    owner: str = ""  # the path of the module that holds it
    declared: bool = False  # by Flax, which then names every parameter
    storage: Hashable = None  # equal for tied arrays; None if that cannot be known


def is_array(leaf: Any) -> bool:
    """A numpy scalar, as `1 / np.sqrt(d)` is, stays fixed like a Python number."""
    is_fixed = isinstance(leaf, type | np.generic)
    return not is_fixed and hasattr(leaf, "shape") and hasattr(leaf, "dtype")


def storage_of(array: Any) -> Hashable:
    """A ShapeDtypeStruct describes an array without being one, so using it twice ties nothing."""
    if isinstance(array, np.ndarray):
        if 0 in array.strides:
            return id(array)
        return array.__array_interface__["data"][0], array.size  # a transpose shares these
    return id(array) if isinstance(array, jax.Array | jax.Ref) else None


def held_role(array: Any) -> Role:
    """The role of an array that a function closes over, when no name says more."""
    if not array.shape or jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return "constant"
    if jax.dtypes.issubdtype(array.dtype, np.inexact):
        return "weight"
    if jax.dtypes.issubdtype(array.dtype, np.integer) and array.dtype.itemsize <= 2:
        return "weight"  # quantised
    size = math.prod(array.shape)
    return "constant" if isinstance(size, int) and size <= SMALL_TABLE else "state"


def labelled_leaves(name: str, tree: Any, default: Role | None) -> Iterator[tuple[Any, Slot]]:
    """Every leaf, in JAX's order. Without a `default`, the tree is one that the model holds."""
    nnx = sys.modules.get("flax.nnx")
    is_variable = (lambda node: isinstance(node, nnx.Variable)) if nnx else None
    flat = jax.tree_util.tree_flatten_with_path(tree, is_leaf=is_variable)[0]
    paths = [(name, *map(_key_text, path)) for path, _ in flat]
    collections = {
        path[: i + 1] for path in paths for i in range(len(path) - 1) if path[i + 1] == "params"
    }
    in_nnx = bool(nnx) and any(isinstance(node, nnx.Variable) for _, node in flat)  # type: ignore[union-attr]
    for path, (_, node) in zip(paths, flat, strict=True):
        text = "/".join(filter(None, path))
        owner = "/".join(part for part in path[1:-1] if part != "params")
        if nnx and isinstance(node, nnx.Variable):
            role: Role = "weight" if isinstance(node, nnx.Param) else "state"
            term = _OPTIMIZER_TERM if isinstance(node, nnx.OptState) else ""
            for index, leaf in enumerate(jax.tree.leaves(node)):
                storage = storage_of(leaf) or (id(node), index)
                yield leaf, Slot(text, role, term, owner, True, storage)
        elif not is_array(node):
            yield node, Slot(text, "constant")
        else:
            named, term, declared = _role_by_name(path, collections)
            role = named or default or ("state" if in_nnx else held_role(node))
            storage = None if role == "input" else storage_of(node)
            yield node, Slot(text, role, term, owner, declared, storage)


def _role_by_name(
    path: tuple[str, ...], collections: set[tuple[str, ...]]
) -> tuple[Role | None, str, bool]:
    """The role, the memory term, and whether a "params" collection decided."""
    is_parameter = path[0] in _PARAMETER_NAMES or path[0].endswith("_params")
    declared = False
    for depth, part in enumerate(path):
        if part in _OPTIMIZER_NAMES:
            return "state", _OPTIMIZER_TERM, declared
        if path[:depth] in collections:
            is_parameter = declared = True
            if part != "params":
                return "state", "", True
        if part in _STATE_NAMES:
            return "state", "", declared
    return "weight" if is_parameter else None, "", declared


def _key_text(key: Any) -> str:
    for attribute in ("key", "name", "idx"):
        if hasattr(key, attribute):
            return str(getattr(key, attribute))
    return str(key)
