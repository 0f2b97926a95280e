"""LiteRT (TensorFlow Lite) models."""

from tensorgauge.readers.tflite.graph import read

__all__ = ["read"]
