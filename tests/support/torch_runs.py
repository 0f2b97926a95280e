"""Real CPU runs of PyTorch models, measured without any of tensorgauge's code."""

import weakref
from contextlib import contextmanager
from itertools import accumulate

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode


class LiveBytes(TorchDispatchMode):
    """The bytes of the storages that operators have made and that are alive, and their peak."""

    def __init__(self, *existing):
        super().__init__()
        self.now = self.peak = 0
        self._watchers = {}
        self._watch(existing)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self._watch(result)
        return result

    def _watch(self, tensors):
        for tensor in tree_leaves(tensors):
            if isinstance(tensor, torch.Tensor):
                storage = tensor.untyped_storage()
                key, size = storage._cdata, storage.nbytes()
                if key not in self._watchers:
                    self._watchers[key] = weakref.finalize(storage, self._free, key, size)
                    self.now += size
        self.peak = max(self.peak, self.now)

    def _free(self, key, size):
        del self._watchers[key]
        self.now -= size


def stored_bytes(model):
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


def inference_peak(model, **inputs):
    """Weights, buffers and inputs included."""
    model.eval()
    with torch.no_grad(), LiveBytes(*model.parameters(), *model.buffers(), inputs) as live:
        model(**inputs)
    return live.peak


def training_peak(model, optimizer, autocast=False, drops_outputs=False, **inputs):
    """Of a step after the first, with weights, buffers, inputs and optimizer state included."""

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            outputs = model(**inputs)
        outputs.loss.backward()
        if drops_outputs:
            del outputs
        optimizer.step()
        optimizer.zero_grad()

    model.train()
    step()
    state = list(optimizer.state.values())
    with LiveBytes(*model.parameters(), *model.buffers(), state, inputs) as live:
        step()
    return live.peak


def predicted_peak(report):
    return report.fit(memory="1TiB").total_bytes.value


def counted_flops(function):
    """What PyTorch's own counter gives for `function()`, by operator name."""
    with FlopCounterMode(display=False) as counter:
        function()
    return {str(op): flops for op, flops in counter.get_flop_counts().get("Global", {}).items()}


def stepper(model, inputs):
    """Return a function that runs one call or, in train mode, one AdamW step, and the optimizer."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-9)

    def step():
        with torch.set_grad_enabled(model.training):
            outputs = model(**inputs)
            if model.training:
                outputs["loss"].backward()
                optimizer.step()
                optimizer.zero_grad()

    return step, optimizer


@contextmanager
def one_thread():
    """Each thread has a workspace of its own, and the CPU's rules are for one."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@one_thread()
def profiled_peak(model, inputs):
    """Of a second call, by torch.profiler's record of every allocation, workspace included."""
    step, optimizer = stepper(model, inputs)
    step()
    state = list(optimizer.state.values())
    before = LiveBytes(*model.parameters(), *model.buffers(), state, inputs).now
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = [it for it in profile.profiler.kineto_results.events() if it.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return before + max(accumulate(event.nbytes() for event in events))
