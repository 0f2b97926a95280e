"""A training step of the model that transformers builds from a config.

- `models`: the model on the meta device, and which of its layers are alike.
- `adapters`: LoRA and 4-bit layers, as peft and bitsandbytes run them.
- `attention`: which attention implementation is traced.
- `checkpointing`: what a checkpointed layer saves.
- `loops`: scans and chunked sums, run so that their operators do not depend on the sizes.
- `tracing`: one forward and backward pass over one layer of each kind.
- `generalizing`: the formula of each size, from two such traces.
- `repeating`: the graph of any selection of layers, from that trace.

Only `tracing` and the modules that it imports need PyTorch.
"""
