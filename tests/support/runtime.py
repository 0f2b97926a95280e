"""onnxruntime as the oracle for intermediate shapes."""

import onnx
import onnxruntime

from tensorgauge import readers, sym
from tensorgauge.ir import verify
from tensorgauge.readers.options import ReadOptions


def run_all(model, feeds):
    """The shape and dtype of every tensor in the main graph, from a real run."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.value_info[:]
    declared = {output.name for output in exposed.graph.output}
    for node in exposed.graph.node:
        for name in node.output:
            if name and name not in declared:
                exposed.graph.output.add().name = name
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    results = zip(names, session.run(None, feeds), strict=True)
    return {name: (a.shape, a.dtype.name) for name, a in results if hasattr(a, "shape")}


def check_shapes(source, observed, dims):
    """Assert that each stated shape is the observed one, with `dims` bound early and late.

    A data-dependent dimension takes its value where it first stands alone, and must then explain
    every later shape. Returns the number of tensors compared and the dimensions found.
    """
    found = dict(dims)
    for early in (dims, {}):
        graph = readers.load(source, options=ReadOptions(dims=early))
        verify(graph)
        values = [value for node in graph.nodes for value in node.outputs if value.name in observed]
        for value in values:
            shape, dtype = observed[value.name]
            assert value.type.dtype.name == dtype, value
            assert value.type.shape is not None, value
            for dim, size in zip(value.type.shape, shape, strict=True):
                stated = sym.substitute(dim, found)
                for name in sym.symbols_of(stated):
                    if sym.substitute(stated, {name: size}) == size:
                        found[name] = size
                assert sym.substitute(dim, found) == size, (value, shape)
    return len(values), found
