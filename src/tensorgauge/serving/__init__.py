"""Serving a language model: how far it stretches, on how many devices, and how fast at best."""

from tensorgauge.serving.bounds import StepBound, TimeBounds
from tensorgauge.serving.layouts import Fewest, Layout
from tensorgauge.serving.server import Server, Serving

__all__ = ["Fewest", "Layout", "Server", "Serving", "StepBound", "TimeBounds"]
