"""An optimizer's state and step, added to a graph that ends with its backward pass.

They come after sharding, so they act on one device's share. Each step lists the kernels of the
optimizer's own implementation, and so has its traffic and temporaries.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tensorgauge import sym
from tensorgauge._util.records import replace
from tensorgauge.errors import UsageError, did_you_mean
from tensorgauge.ir import DType, Graph, TensorType, Value, dtype, ops
from tensorgauge.ir.dtypes import FLOAT32, UINT8
from tensorgauge.ir.training import OPTIMIZER_STATE, Peers, block_of, gradients_of
from tensorgauge.transforms.fully_sharded import shard_type
from tensorgauge.transforms.rewriting import Rewriter, elements_of, flat, tensor_type, view_of

TEMPORARIES, MASTER = "optimizer_temporaries", "master_weights"
State = Mapping[str, TensorType]


class Kernel(NamedTuple):
    """One pass over a weight's tensors: "weight", "grad", keys of its state, and temporaries."""

    functions: str  # applied to each element in turn; none for a copy
    writes: str  # a name that is not known yet is a new temporary
    reads: str


class Optimizer(NamedTuple):
    state: Callable[[TensorType], State]
    kernels: tuple[Kernel, ...]
    is_foreach: bool = True  # each kernel covers all weights, so temporaries exist for all at once
    temporary_dtype: DType | None = None
    newton_schulz_steps: int = 0
    for_others: Optimizer | None = None  # for vectors, embeddings and the head, if they differ
    for_embeddings: Optimizer | None = None


def _same_as_weight(*keys: str) -> Callable[[TensorType], State]:
    return lambda weight: dict.fromkeys(keys, weight)


def _in_float32(weight: TensorType) -> State:
    return dict.fromkeys(("exp_avg", "exp_avg_sq"), tensor_type(FLOAT32, weight.shape))


def _in_8_bits(weight: TensorType) -> State:
    """bitsandbytes keeps a scale for each 256 values, and small tensors in float32."""
    elements = weight.elements or 0
    if isinstance(elements, int) and elements < 4096:
        return _in_float32(weight)
    values, scales = tensor_type(UINT8, weight.shape), flat(FLOAT32, sym.ceildiv(elements, 256))
    return {"exp_avg": values, "exp_avg_sq": values, "absmax1": scales, "absmax2": scales}


def _factored(weight: TensorType) -> State:
    shape = weight.shape or ()
    if len(shape) < 2:
        return {"exp_avg_sq_row": tensor_type(FLOAT32, shape)}
    rows, columns = shape[:-1], (*shape[:-2], shape[-1])
    return {
        "exp_avg_sq_row": tensor_type(FLOAT32, rows),
        "exp_avg_sq_col": tensor_type(FLOAT32, columns),
    }


_MOMENTS = _same_as_weight("exp_avg", "exp_avg_sq")
_UPDATE_MOMENTS = (
    Kernel("sub mul add", "exp_avg", "exp_avg grad"),
    Kernel("mul", "exp_avg_sq", "exp_avg_sq"),
    Kernel("mul mul add", "exp_avg_sq", "exp_avg_sq grad"),
    Kernel("sqrt", "root", "exp_avg_sq"),
)
_DECAY = Kernel("mul", "weight", "weight")


def _adam(denominator: str) -> tuple[Kernel, ...]:
    return (
        *_UPDATE_MOMENTS,
        Kernel("div", denominator, "root"),
        Kernel("add", denominator, denominator),
        Kernel("div mul add", "weight", f"weight exp_avg {denominator}"),
    )


_ONE_PASS = (
    Kernel(
        "mul sub mul add mul mul mul add sqrt div add div mul add",
        "weight exp_avg exp_avg_sq",
        "weight exp_avg exp_avg_sq grad",
    ),
)
_ADAMW = Optimizer(_MOMENTS, (_DECAY, *_adam("root")))
OPTIMIZERS = {
    "adamw": _ADAMW,
    "adam": Optimizer(_MOMENTS, _adam("root")),
    "adamw-fused": Optimizer(_MOMENTS, _ONE_PASS),
    "adamw-8bit": Optimizer(
        _in_8_bits, _ONE_PASS, False, for_embeddings=Optimizer(_in_float32, _ONE_PASS, False)
    ),
    "adafactor": Optimizer(  # that of transformers, which works on float32 copies
        _factored,
        (
            Kernel("", "wide_grad", "grad"),
            Kernel("", "wide_weight", "weight"),
            Kernel("square", "square", "wide_grad"),
            Kernel("add", "sum", "square"),
            Kernel("add add", "exp_avg_sq_row", "sum"),
            Kernel("mul", "update", "exp_avg_sq_row"),
            Kernel("mul", "update", "update wide_grad sum"),
            Kernel("square div mul", "update", "update"),
            Kernel("add", "weight", "wide_weight update wide_grad"),
        ),
        False,
        FLOAT32,
    ),
    "adafactor-torch": Optimizer(
        _factored,
        (
            Kernel("square add", "exp_avg_sq_row", "grad"),
            Kernel("square add", "exp_avg_sq_row", "grad"),
            Kernel("mul", "update", "exp_avg_sq_row"),
            Kernel("div max rsqrt", "update", "update"),
            Kernel("mul", "update", "update grad"),
            Kernel("mul add", "weight", "weight update"),
        ),
        False,
    ),
    "sgd": Optimizer(_same_as_weight(), (Kernel("mul add", "weight", "weight grad"),)),
    "sgd-momentum": Optimizer(
        _same_as_weight("momentum_buffer"),
        (
            Kernel("mul", "momentum_buffer", "momentum_buffer"),
            Kernel("add", "momentum_buffer", "momentum_buffer grad"),
            Kernel("mul add", "weight", "weight momentum_buffer"),
        ),
    ),
    "muon": Optimizer(
        _same_as_weight("momentum_buffer"),
        (
            Kernel("sub mul add", "momentum_buffer", "momentum_buffer grad"),
            Kernel("sub mul add", "update", "grad momentum_buffer"),
            _DECAY,
            Kernel("mul add", "weight", "weight update"),
        ),
        False,
        newton_schulz_steps=5,
        for_others=_ADAMW,
    ),
}
# On the CPU, PyTorch's default takes one weight at a time.
_WITHOUT_FOREACH = {
    "adamw": Optimizer(_MOMENTS, (_DECAY, *_adam("denominator")), False),
    "adam": Optimizer(_MOMENTS, _adam("denominator"), False),
}
_ALIASES = {
    **dict.fromkeys(("adamw-torch", "adamw-foreach"), "adamw"),
    **dict.fromkeys(("adamw-torch-fused", "fused-adamw", "fused"), "adamw-fused"),
    **dict.fromkeys(("adamw8bit", "adamw-bnb-8bit", "adam8bit", "adam-8bit", "8bit"), "adamw-8bit"),
    **dict.fromkeys(("adamw-8-bit", "8-bit", "adamw-torch-8bit"), "adamw-8bit"),
    **dict.fromkeys(("momentum", "sgd-with-momentum"), "sgd-momentum"),
}


def optimizer_name(given: str) -> str:
    """Return the key of `OPTIMIZERS` for a name of ours or of the Trainer's."""
    name = "-".join(re.findall("[a-z0-9]+", given.lower()))
    name = _ALIASES.get(name, name)
    if name not in OPTIMIZERS:
        raise UsageError(
            f"optimizer must be one of {', '.join(OPTIMIZERS)}, or a torch.optim optimizer, "
            f"not {given!r}.{did_you_mean(given, OPTIMIZERS)}"
        )
    return name


def find_optimizer(name: str, *, foreach: bool) -> Optimizer:
    name = optimizer_name(name)
    return OPTIMIZERS[name] if foreach else _WITHOUT_FOREACH.get(name, OPTIMIZERS[name])


class Update(NamedTuple):
    """How the optimizer is run."""

    clips: bool = False  # the gradients' norm is limited first, as the Trainer does
    master_dtype: DType | None = None  # it updates a wider copy of the weights
    sharers: tuple[Peers, ...] = ()  # ZeRO: each updates a share of their weights, then gathers


def add_optimizer(
    graph: Graph,
    optimizer: Optimizer,
    update: Update = Update(),  # noqa: B008
    unsharded: Mapping[str, TensorType] | None = None,
) -> Graph:
    """Return `graph` with the optimizer's state and step. `unsharded` has each weight's type."""
    return _Stepper(graph, update, unsharded or {}).graph(optimizer)


class _Stepper:
    def __init__(self, graph: Graph, update: Update, unsharded: Mapping[str, TensorType]) -> None:
        self._graph, self._update, self._unsharded = graph, update, unsharded
        self._gradients, self._rewriter = gradients_of(graph), Rewriter()
        self._stored: list[Value] = []
        self._held: list[Value] = []

    def graph(self, optimizer: Optimizer) -> Graph:
        graph, rewriter = self._graph, self._rewriter
        rewriter.nodes, rewriter.phase = list(graph.nodes), "optimizer"
        looked_up = (n.inputs[0] for n in graph.nodes if n.native == "aten.embedding")
        tables = {table.name.partition(" (")[0] for table in looked_up}  # FSDP's copies say when
        groups: dict[str, dict[tuple[Optimizer, Peers | None], list[Value]]] = {}
        for weight in self._gradients:
            block, rank = block_of(weight.name), len(weight.type.shape or ())
            chosen = optimizer
            if optimizer.for_embeddings and weight.name in tables:
                chosen = optimizer.for_embeddings
            elif optimizer.for_others and (rank < 2 or not block):
                chosen = optimizer.for_others
            sharers = (p for p in self._update.sharers if weight.name in p.weights)
            peers = next((peers for peers in sharers if peers.devices > 1), None)
            groups.setdefault(block, {}).setdefault((chosen, peers), []).append(weight)
        for block, members in groups.items():
            rewriter.scope = block or "optimizer"
            for (chosen, peers), weights in members.items():
                for some in [weights] if chosen.is_foreach else [[weight] for weight in weights]:
                    self._step(chosen, some, peers)
        rewriter.scope = "optimizer"
        rewriter.add("optimizer.step", ops.Alloc(), (), (), "optimizer.step", self._held)
        return replace(graph, nodes=rewriter.nodes, stored=(*graph.stored, *self._stored))

    def _step(self, optimizer: Optimizer, weights: list[Value], peers: Peers | None) -> None:
        label, shares = weights[0].name, peers.devices if peers else 1
        tensors = [self._tensors(optimizer, weight, shares) for weight in weights]
        for number, kernel in enumerate(self._kernels(optimizer)):
            name = f"{label}.step{number}"
            if optimizer.newton_schulz_steps and kernel is _DECAY:
                self._orthogonalize(optimizer, weights[0], tensors[0])
            self._launch(optimizer, kernel, name, tensors)
        if peers:
            updated = [own.get("narrow", own["weight"]) for own in tensors]
            wholes = [view_of(weight, f"{weight.name}.updated") for weight in weights]
            name = f"{label}.all_gather"
            self._rewriter.exchange(name, "all_gather", peers.axis, shares, updated, wholes)
            self._held += wholes

    def _kernels(self, optimizer: Optimizer) -> Iterator[Kernel]:
        if self._update.clips:
            yield Kernel("square add", "", "grad")
            yield Kernel("mul", "grad", "grad")
        yield from optimizer.kernels
        if self._update.master_dtype:
            yield Kernel("", "narrow", "weight")

    def _tensors(self, optimizer: Optimizer, weight: Value, shares: int) -> dict[str, Value]:
        """Return what the kernels work on for one weight, and store its state."""
        update, own = self._update, {"weight": weight, "grad": self._gradients[weight]}
        if shares > 1:
            for key, whole in own.items():  # under ZeRO-2 the gradient is a share already
                tensor = shard_type(weight, shares, whole.type.dtype)
                own[key] = view_of(whole, f"{whole.name}.share", tensor)
                self._rewriter.add(own[key].name, ops.View(), [whole], [own[key]], "aten.slice")
        if update.master_dtype:
            tensor = tensor_type(update.master_dtype, own["weight"].type.shape)
            own["narrow"] = own["weight"]
            own["weight"] = Value(f"{weight.name}.master", tensor, "state", term=MASTER)
            self._stored.append(own["weight"])
        for key, tensor in optimizer.state(own["weight"].type).items():
            own[key] = Value(f"{weight.name}.{key}", tensor, "state", term=OPTIMIZER_STATE)
            self._stored.append(own[key])
        return own

    def _launch(
        self, optimizer: Optimizer, kernel: Kernel, name: str, tensors: list[dict[str, Value]]
    ) -> None:
        inputs = [own[key] for own in tensors for key in kernel.reads.split()]
        outputs = []
        for own in tensors:
            for key in kernel.writes.split():
                if key in own:
                    outputs.append(view_of(own[key], f"{own[key].name}.{name.rpartition('.')[2]}"))
                    continue
                weight = own["weight"].type
                tensor = tensor_type(optimizer.temporary_dtype or weight.dtype, weight.shape)
                source = own[kernel.reads.split()[0]]
                if not kernel.functions and source.type.dtype == tensor.dtype:
                    own[key] = source  # a cast to the type that it has
                    continue
                own[key] = Value(f"{own['weight'].name}.{key}", tensor, term=TEMPORARIES)
                outputs.append(own[key])
                if optimizer.is_foreach:
                    self._held.append(own[key])
        if kernel.writes and not outputs:
            return
        elements = sym.total(elements_of(own["weight"]) for own in tensors)
        parts = [ops.Elementwise(function, elements) for function in kernel.functions.split()]
        op = ops.fuse(*parts) if parts else ops.Move()
        self._rewriter.add(name, op, inputs, outputs, "optimizer.step")

    def _orthogonalize(self, optimizer: Optimizer, weight: Value, own: dict[str, Value]) -> None:
        """Muon's iteration needs a whole matrix. The devices that share one take turns at them."""
        whole = self._unsharded.get(weight.name, weight.type)
        *batch, rows, columns = whole.shape or ()
        short, long = sym.minimum(rows, columns), sym.maximum(rows, columns)
        devices = sym.maximum((whole.elements or 0) // elements_of(own["update"]), 1)
        narrow, count = dtype("bfloat16"), optimizer.newton_schulz_steps * sym.product(batch)
        products = (
            ops.Contraction(2 * count, short, short, sym.ceildiv(long, devices)),
            ops.Contraction(count, short, short, sym.ceildiv(short, devices)),
        )
        op = ops.fuse(*(replace(product, operands=(narrow, narrow)) for product in products))
        shapes = [(short, long)] * 2 + [(short, short)] * 2
        scratch = [
            Value(f"{weight.name}.scratch{number}", tensor_type(narrow, shape), term=TEMPORARIES)
            for number, shape in enumerate(shapes)
        ]
        name = f"{weight.name}.newton_schulz"
        self._rewriter.add(name, op, [own["update"]], scratch, "aten.addmm")
