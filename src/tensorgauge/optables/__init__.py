"""Memory, work and time for the rows of an operator table. docs/ascend.md has the rules."""

from tensorgauge.optables.rows import JudgedRow, Verdict, detailed_rows
from tensorgauge.optables.scan import Rejected, RowSink, TableSummary, scan_table
from tensorgauge.optables.work import KernelWork

__all__ = [
    "JudgedRow",
    "KernelWork",
    "Rejected",
    "RowSink",
    "TableSummary",
    "Verdict",
    "detailed_rows",
    "scan_table",
]
