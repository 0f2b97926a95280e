"""Where a TensorRT engine's time goes, and what to change. docs/tensorrt.md has the rules."""

from tensorgauge.engines.analysis import EngineAnalysis, Group, Memory, analyze_engine
from tensorgauge.engines.findings import Finding
from tensorgauge.engines.layers import EngineLayer, Port

__all__ = ["EngineAnalysis", "EngineLayer", "Finding", "Group", "Memory", "Port", "analyze_engine"]
