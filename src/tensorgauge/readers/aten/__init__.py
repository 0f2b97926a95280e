"""PyTorch: one table of ATen operators, shared by the readers of live models and of .pt2 files.

`table`, `aliasing`, `emitter`, `control_flow` and `pt2` import no torch.
"""
