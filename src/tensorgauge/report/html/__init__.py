"""A Document as one self-contained page."""

from tensorgauge.report.html.document_page import render_page
from tensorgauge.report.html.shell import notebook_frame

__all__ = ["notebook_frame", "render_page"]
