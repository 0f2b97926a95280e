"""Integer expressions over named dimensions, with bounds."""

from tensorgauge.sym.bounds import UndecidableError, at_least, lower_bound, upper_bound
from tensorgauge.sym.expr import Dim, Expr, Sum, identifier, symbol, symbols_of
from tensorgauge.sym.functions import ceildiv, maximum, minimum, product, substitute, total
from tensorgauge.sym.parse import parse

__all__ = [
    "Dim",
    "Expr",
    "Sum",
    "UndecidableError",
    "at_least",
    "ceildiv",
    "identifier",
    "lower_bound",
    "maximum",
    "minimum",
    "parse",
    "product",
    "substitute",
    "symbol",
    "symbols_of",
    "total",
    "upper_bound",
]
