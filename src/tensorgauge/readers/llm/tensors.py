"""A stored tensor, as a header or a quantisation scheme states it."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorgauge.ir import DType


class Encoding(NamedTuple):
    dtype: DType
    scale_bytes: int = 0  # scales, zero points and the like, for the whole tensor


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    encoding: Encoding

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        element, scale_bytes = self.encoding
        return -(-self.elements * (element.bits or 0) // 8) + scale_bytes
