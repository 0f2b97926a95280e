"""ExecuTorch programs, with the graphs inside their Vulkan delegates."""

from tensorgauge.readers.pte.graph import read

__all__ = ["read"]
