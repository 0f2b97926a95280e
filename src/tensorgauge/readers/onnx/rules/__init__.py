"""A rule for each operator. Importing these modules fills `site.RULES`."""

from tensorgauge.readers.onnx.rules import (  # noqa: F401
    attention,
    branch,
    creation,
    elementwise,
    indexing,
    loops,
    normalization,
    products,
    quantization,
    recurrent,
    reduction,
    resampling,
    sequences,
    shaping,
    signal,
    windows,
)

NEWEST_OPSET = 29

# Operators of the default domain that have no rule. Each is reported as an unknown operator.
GAPS = ("ImageDecoder", "StringNormalizer", "StringSplit")
