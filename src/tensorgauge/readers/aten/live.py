"""Live PyTorch objects: modules, functions, exported programs and ExecuTorch edge programs."""

from __future__ import annotations

import io
import logging
import random
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tensorgauge.errors import TensorGaugeError, UsageError
from tensorgauge.ir import Builder, Graph
from tensorgauge.quantity import Gap
from tensorgauge.readers.aten import failures, programs, training
from tensorgauge.readers.aten.exported import ProgramReader
from tensorgauge.readers.aten.exporting import export
from tensorgauge.readers.aten.recorder import Recorder
from tensorgauge.readers.aten.replay import Replay
from tensorgauge.readers.aten.subject import Subject, faked, model_name
from tensorgauge.readers.aten.swapping import tensors_in
from tensorgauge.readers.options import ReadOptions

_AUTOCAST_NAMES = {"bf16": "bfloat16", "fp16": "float16", "half": "float16"}


def read(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: ReadOptions) -> Graph:
    _check(options)
    records = options.training or options.eager or bool(options.autocast)
    with _isolated():
        program = programs.as_program(model)
        if program is not None:
            if not records:
                return programs.read(program, args, kwargs, options.dynamic_shapes)
            return _record(*programs.runnable(program, args, kwargs, options), [])
        model = getattr(model, "_orig_mod", model)  # what torch.compile wraps
        if not callable(model):
            hint = "; load it into its module first" if isinstance(model, Mapping) else ""
            raise UsageError(
                f"a {type(model).__name__} is not a model, as it cannot be called{hint}"
            )
        if records:
            return _record(model, args, kwargs, options, [])
        with faked(
            model, args, kwargs, options.dynamic_shapes, training=False, symbolic=False
        ) as it:
            try:
                program, inputs = export(it)
            except Exception as error:
                cause = failures.summary(error)
            else:
                return ProgramReader(Builder(model_name(model), "torch"), program).graph(inputs)
        note = (
            f"torch.export could not trace the model ({cause}), so these are the operators "
            "that it dispatched, recorded on fake tensors."
        )
        return _record(model, args, kwargs, options, [note])


def _check(options: ReadOptions) -> None:
    for name in ("optimizer", "loss"):
        if getattr(options, name) is not None and not options.training:
            raise UsageError(f"{name}= needs training=True")
    if options.loss is not None and not callable(options.loss):
        raise UsageError(f"loss must be a function of the model's output, not {options.loss!r}")


def _autocast_type(setting: Any) -> Any:
    """True stands for the device's own default."""
    if isinstance(setting, str):
        setting = getattr(torch, _AUTOCAST_NAMES.get(setting, setting), setting)
    if setting and setting not in (True, torch.float16, torch.bfloat16):
        raise UsageError(f"autocast must be bfloat16 or float16, not {setting!r}")
    return setting if isinstance(setting, torch.dtype) else None


@contextmanager
def _isolated() -> Iterator[None]:
    """The caller's modes do not reach the trace, and its noise and random draws do not leave it."""
    python_state, silenced = random.getstate(), logging.root.manager.disable
    with ExitStack() as stack:
        stack.enter_context(_disable_current_modes())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(random.setstate, python_state)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type == "meta":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(redirect_stderr(io.StringIO()))  # export prints its partial graph
        stack.callback(logging.disable, silenced)
        logging.disable(logging.ERROR)
        yield


@contextmanager
def _plain_kernels() -> Iterator[None]:
    """On fake tensors these fused kernels hide the memory that they keep, or need real data."""
    fast_path, mkldnn = torch.backends.mha.get_fastpath_enabled(), torch._C._get_mkldnn_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        torch._C._set_mkldnn_enabled(mkldnn)


def _record(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    options: ReadOptions,
    notes: list[str],
) -> Graph:
    """Data stays unknown if it can. A second run looks at it, if the model's code has to."""

    def attempt(follow_data: bool) -> Graph:
        builder = Builder(model_name(model), "torch")
        builder.notes += notes
        shapes = options.dynamic_shapes
        with faked(
            model, args, kwargs, shapes, training=options.training, symbolic=True
        ) as subject:
            return _run(builder, subject, options, follow_data)

    try:
        try:
            return attempt(follow_data=False)
        except Exception as error:
            if not failures.depends_on_data(error):
                raise
        return attempt(follow_data=True)
    except TensorGaugeError:
        raise
    except Exception as error:
        raise failures.untraceable(model_name(model), error) from None


def _run(builder: Builder, subject: Subject, options: ReadOptions, follow_data: bool) -> Graph:
    make_optimizer = training.optimizer_factory(options.optimizer)
    autocast = torch.autocast(
        subject.device.type, _autocast_type(options.autocast), enabled=bool(options.autocast)
    )
    loss_function = subject.swap.visit(options.loss, "loss")
    recorder, replay = Recorder(subject), Replay(subject)
    if follow_data:
        recorder.evaluate = replay
        subject.refuse_unknown_values()
    with (
        _plain_kernels(),
        subject.mode,
        recorder.following_modules(),
        torch.set_grad_enabled(options.training),
    ):
        with recorder, autocast:
            outputs = subject.function(*subject.args, **subject.kwargs)
            if options.training:
                loss = training.find_loss(outputs, loss_function, builder.notes)
        results = tensors_in(outputs)
        if options.training:
            results += training.backward(recorder, loss)
            if make_optimizer is None:
                builder.notes.append(
                    "This is the forward and the backward pass. Pass optimizer= to add its "
                    "state and its step."
                )
            else:
                training.update(recorder, make_optimizer(subject))
    if options.training or options.eager:
        builder.notes.append(
            f"Operators are those of eager PyTorch on {subject.device.type.upper()}, and each "
            "tensor lives until PyTorch frees it."
        )
    for line in replay.lines:
        builder.gaps.append(Gap("example-path", line))
        builder.notes.append(f"At {line} the code depends on data; this is the example's path.")
    return recorder.graph(builder, results, hold=options.training or options.eager)
