import pytest

import tensorgauge
from tensorgauge import readers
from tensorgauge.errors import InputError
from tensorgauge.readers.options import ReadOptions
from tensorgauge.readers.tflite import coverage, names, rules

litert = pytest.importorskip("ai_edge_litert.interpreter")

import numpy as np  # noqa: E402
from support import tflite_models as models  # noqa: E402


def our_shapes(graph):
    values = [*graph.inputs, *graph.stored, *(v for node in graph.nodes for v in node.outputs)]
    return {value.name: value.type.shape for value in values}


def interpreter_shapes(path, input_shape=None):
    interpreter = litert.Interpreter(
        str(path),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    (detail,) = interpreter.get_input_details()
    if input_shape:
        interpreter.resize_tensor_input(detail["index"], input_shape, strict=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(
        detail["index"], np.zeros(input_shape or detail["shape"], detail["dtype"])
    )
    interpreter.invoke()
    return {d["name"]: tuple(d["shape"]) for d in interpreter.get_tensor_details()}


def test_names_are_the_schemas():
    for name in names.OPERATORS:
        assert names.OPERATORS[getattr(models.schema.BuiltinOperator, name)] == name
    for code, name in enumerate(names.TYPES):
        assert getattr(models.schema.TensorType, name.upper()) == code
    assert {*rules.RULES, *rules.CONTROL_FLOW} <= set(names.OPERATORS)
    rows = dict(coverage.rows())
    assert (rows["CONV_2D"], rows["WHILE"], rows["CUSTOM"]) == ("Conv", "Loop", "gap")


def test_hello_world(shared_data):
    path = shared_data("data/mobile/hello_world_int8.tflite")
    ours, theirs = our_shapes(readers.load(path)), interpreter_shapes(path)
    assert len(ours) == 10
    assert ours == {name: theirs[name] for name in ours}
    report = tensorgauge.analyze(path)
    assert report.macs.value == 1 * 16 + 16 * 16 + 16 * 1
    assert report.parameters.value == 288 + 16 + 16 + 1
    assert tensorgauge.analyze(path, dims={"batch": 8}).macs.value == 8 * 288


def test_person_detect(shared_data, tmp_path):
    path = shared_data("data/mobile/person_detect.tflite")
    # The interpreter refuses this old file's biases, whose scales lie along an axis they lack.
    writer = models.Writer()
    writer.model = models.schema.ModelT.InitFromPackedBuf(path.read_bytes())
    for tensor in writer.model.subgraphs[0].tensors:
        if len(tensor.shape) == 1 and tensor.quantization:
            tensor.quantization.quantizedDimension = 0
    graph, theirs = readers.load(path), interpreter_shapes(writer.save(tmp_path / "m.tflite"))
    ours = our_shapes(graph)
    assert len(ours) == len(writer.model.subgraphs[0].tensors)
    assert ours == {name: theirs[name] for name in ours}
    assert graph.stated["replanned_arena_bytes"] == 48 * 48 * (8 + 16)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (models.image_model, None),
        (models.image_model, (3, 17, 22, 4)),
        (models.sequence_model, None),
        (models.sequence_model, (3, 9)),
    ],
)
def test_dynamic_shapes_equal_the_interpreters(make, shape, tmp_path):
    path = make().save(tmp_path / "m.tflite")
    graph = readers.load(
        path,
        options=ReadOptions(
            inputs={"t0_0" if make is models.image_model else "t0_1": shape} if shape else {}
        ),
    )
    ours, theirs = our_shapes(graph), interpreter_shapes(path, shape)
    assert not graph.dimensions
    assert ours == {name: theirs[name] for name in ours}


def test_macs_by_closed_form(tmp_path):
    path = models.image_model().save(tmp_path / "m.tflite")
    report = tensorgauge.analyze(path, inputs={"t0_0": (3, 17, 22, 4)})
    grouped, depthwise = 16 * 38 * 6 * (3 * 2 * 2), 16 * 19 * 12 * 9
    assert report.macs.value == 3 * (grouped + depthwise + 7 * 6 * 10)
    assert report.parameters.value == 72 + 6 + 108 + 12 + 60
    assert not report.gaps


def test_largest_batch_of_a_resizable_file(tmp_path, cli):
    w = models.Writer()
    w.op("FULLY_CONNECTED", [w.input([-1, 8]), w.weight(24, 8), -1], [-1, 24], "FullyConnected")
    outcome = cli("layout", w.save(tmp_path / "m.tflite"), "--max", "batch", "--format", "json")
    assert outcome.json["largest"] == {"batch": 2**27 // (24 * 4)}


def test_transposed_convolution_and_lstm(tmp_path):
    w = models.Writer()
    operands = [w.ints([1, 4, 4, 1]), w.weight(1, 2, 2, 3), w.input([1, 2, 2, 3])]
    w.op("TRANSPOSE_CONV", operands, [1, 4, 4, 1], "TransposeConv", strideH=2, strideW=2)
    assert tensorgauge.analyze(w.save(tmp_path / "a.tflite")).macs.value == 48

    w = models.Writer()
    operands = [w.input([1, 100, 64]), *(w.weight(64, 64) for _ in range(8)), -1, -1, -1]
    operands += [*(w.weight(64) for _ in range(4)), -1, -1]
    operands += (w.tensor([1, 64], isVariable=True) for _ in range(2))
    w.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [1, 100, 64], "UnidirectionalSequenceLSTM")
    report = tensorgauge.analyze(w.save(tmp_path / "b.tflite"))
    assert report.macs.value == 3_276_800
    assert report.to_dict()["totals"]["state_bytes"]["value"] == 2 * 64 * 4


def test_control_flow(tmp_path):
    path = models.control_model().save(tmp_path / "m.tflite")
    (trips,) = readers.load(path).dimensions
    report = tensorgauge.analyze(path, dims={trips: 5})
    assert (report.macs.min, report.macs.max) == (5 * 256, 6 * 256)
    assert report.parameters.value == 64 + 1


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    w = models.Writer()
    w.op("WHILE", [w.input([4])], [4], "While")
    with pytest.raises(InputError, match="nested"):
        readers.load(w.save(tmp_path / "m.tflite"))


def test_unknowns_are_named_and_shared_buffers_count_once(tmp_path):
    w = models.Writer()
    x, first = w.input([4, 8]), w.weight(8, 8)
    second = w.tensor([8, 8], buffer=w.graph.tensors[first].buffer)
    for weight in (first, second):
        x = w.op("FULLY_CONNECTED", [x, weight, -1], [4, 8], "FullyConnected")
    w.op("WHERE", [x], [-1, 2], dtype="int64")
    w.op("MyOp", [x], [4, 8])
    report = tensorgauge.analyze(w.save(tmp_path / "m.tflite"))
    assert (report.macs.min, report.macs.max, report.parameters.value) == (512, None, 64)
    assert {gap.kind for gap in report.gaps} == {"unknown-op", "data-dependent"}
    assert "MyOp" in {gap.name for gap in report.gaps}


def test_an_offline_plan_stands_beside_ours(tmp_path):
    w = models.Writer()
    x = w.input([8])
    for _ in range(2):
        x = w.op("RELU", [x], [8])
    plan = w.buffer(np.array([1, 0, 3, 0, 32, 64], np.int32))
    w.model.metadata.append(models.make("Metadata", name="OfflineMemoryAllocation", buffer=plan))
    stated = readers.load(w.save(tmp_path / "m.tflite")).stated
    assert (stated["arena_bytes"], stated["replanned_arena_bytes"]) == (96, 64)


def test_a_resource_variable_is_state(tmp_path):
    w = models.Writer()
    x = w.input([4, 8])
    handle = w.op("VAR_HANDLE", [], [], "VarHandle", "resource", sharedName="memory")
    total = w.op("ADD", [x, w.op("READ_VARIABLE", [handle], [4, 8])], [4, 8], "Add")
    w.op("ASSIGN_VARIABLE", [handle, total], [], count=0)
    w.graph.outputs = [total]
    report = tensorgauge.analyze(w.save(tmp_path / "m.tflite"))
    assert report.to_dict()["totals"]["state_bytes"]["value"] == 4 * 8 * 4
    assert (report.flops.value, len(report.gaps)) == (32, 0)


def test_a_compiled_part_hides_its_weights(tmp_path):
    w = models.Writer()
    w.op("edgetpu-custom-op", [w.input([4, 8])], [4, 2])
    report = tensorgauge.analyze(w.save(tmp_path / "m.tflite"))
    assert ("delegate", "edgetpu-custom-op") in {(gap.kind, gap.name) for gap in report.gaps}
    assert report.parameters.max is None


def test_signatures(tmp_path, cli):
    w = models.Writer()
    w.op("RELU", [w.input([4])], [4])
    w.subgraph()
    w.op("FULLY_CONNECTED", [w.input([4, 8]), w.weight(8, 8), -1], [4, 8], "FullyConnected")
    w.model.signatureDefs = [
        models.make("SignatureDef", signatureKey=key, subgraphIndex=index)
        for index, key in enumerate(("prefill", "decode"))
    ]
    path = w.save(tmp_path / "m.tflite")
    assert [gap.name for gap in tensorgauge.analyze(path).gaps] == ["decode"]
    assert tensorgauge.analyze(path, function="decode").macs.value == 256
    assert "prefill, decode" in cli("report", path, "--function", "other").err
