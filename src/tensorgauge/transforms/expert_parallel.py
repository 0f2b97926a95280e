"""Expert parallelism: each device has some of the experts, and tokens travel to them and back.

With even routing a device receives as many rows as it sends, so its activations and its work stay
as they were. Only the experts' weights and gradients shrink.
"""

from __future__ import annotations

from collections import Counter

from tensorgauge._util.records import replace
from tensorgauge._util.units import divisors
from tensorgauge.errors import UsageError
from tensorgauge.ir import Graph, Node, Value
from tensorgauge.ir.training import EXPERT_AXIS, gradients_of, storage_of, weights_behind
from tensorgauge.transforms.rewriting import Rewriter, shape_of, tensor_type

_EVEN = (
    "Tokens are taken to spread evenly over the experts. A device whose experts get more holds "
    "more activations, and the others wait for it."
)


def expert_weights(graph: Graph) -> list[Value]:
    """Return the weights of grouped products, and the biases that are stacked beside them."""
    stacks = {_owner(weight): shape_of(weight)[0] for _, weight in _products(graph)}
    return [
        value
        for value in graph.stored
        if value.role == "weight" and _owner(value) in stacks and value.type.shape
        if value.type.shape[0] == stacks[_owner(value)] and len(value.type.shape) > 1
    ]


def check_experts(graph: Graph, degree: int) -> None:
    """Raise UsageError, with the degrees that work, unless `degree` divides the experts."""
    counts = {shape_of(weight)[0] for weight in expert_weights(graph)}
    if not counts:
        raise UsageError(
            f"--expert-parallel needs experts that run as grouped products; {graph.name} has none"
        )
    if uneven := [count for count in counts if count % degree]:
        valid = map(str, divisors(*(count for count in counts if isinstance(count, int))))
        raise UsageError(
            f"{uneven[0]} experts cannot be split {degree} ways; try {', '.join(valid)}"
        )


def spread_experts(graph: Graph, degree: int) -> Graph:
    """Return what each of `degree` devices runs of a forward and backward pass."""
    if degree == 1 or not (experts := expert_weights(graph)):
        return graph
    rewriter, travelling = Rewriter(), _travelling(graph)
    count, behind, gradients = shape_of(experts[0])[0], weights_behind(graph), gradients_of(graph)
    stacked = {*experts, *(gradients[weight] for weight in experts if weight in gradients)}
    stacked.update(value for value, weight in behind.items() if weight in stacked)

    def shrink(value: Value) -> None:
        first, *rest = shape_of(value)
        tensor = tensor_type(value.type.dtype, (first // degree, *rest))
        base = value.base and rewriter.swaps.get(value.base, value.base)
        rewriter.swaps[value] = Value(value.name, tensor, value.role, base, value.term)

    for weight in experts:
        shrink(weight)
    for node in graph.nodes:
        for value in node.outputs:
            is_stacked = value in stacked or value.base in stacked
            if is_stacked or (_is_grouped(node) and len(shape_of(value)) == 3):
                stacked.add(value)
                if shape_of(value)[:1] == (count,):
                    shrink(value)
        rewriter.copy(node)
        for value in travelling.intersection(node.outputs):
            storage, name = storage_of(value), f"{value.name}.all_to_all"
            arrived = Value(f"{value.name}.arrived", value.type, term=storage.term)
            sent = rewriter.values([value])
            rewriter.exchange(name, "all_to_all", EXPERT_AXIS, degree, sent, [arrived])
            rewriter.swaps[value] = rewriter.swaps[storage] = arrived
    return replace(
        graph,
        nodes=rewriter.nodes,
        stored=rewriter.values(graph.stored),
        outputs=rewriter.values(graph.outputs),
        mesh=graph.mesh | {EXPERT_AXIS: degree},
        notes=(*graph.notes, _EVEN),
    )


def _travelling(graph: Graph) -> set[Value]:
    """Return what enters and what leaves a layer's experts, in each pass through them."""
    products = _products(graph)
    matrices = Counter(map(_owner, {weight for _, weight in products}))
    seen: Counter[str] = Counter()
    found = set()
    for node, weight in products:
        owner = _owner(weight)
        if seen[owner] % matrices[owner] == 0:
            found.add(node.inputs[0])
        seen[owner] += 1
        if seen[owner] % matrices[owner] == 0:
            found.add(node.outputs[0])
    return found


def _products(graph: Graph) -> list[tuple[Node, Value]]:
    """Return each product of rows with a stack of experts, and that weight."""
    behind, grouped = weights_behind(graph), filter(_is_grouped, graph.nodes)
    return [(node, behind[node.inputs[1]]) for node in grouped if node.inputs[1] in behind]


def _is_grouped(node: Node) -> bool:
    return "grouped_mm" in node.native


def _owner(weight: Value) -> str:
    return weight.name.rpartition(".")[0]
