"""Which of PyTorch's backends runs on a device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from tensorgauge.errors import UsageError
from tensorgauge.readers.options import Kernels

if TYPE_CHECKING:
    from tensorgauge.hardware import Device

Backend = Literal["cuda", "rocm", "mps", "cpu"]

_AMPERE = (8, 0)


class Target(NamedTuple):
    backend: Backend
    capability: tuple[int, int] = _AMPERE  # CUDA's compute capability
    multiprocessors: int = 108  # an A100's
    notes: tuple[str, ...] = ()
    simd: str = ""  # a CPU's widest vector instructions

    @property
    def threads(self) -> int:
        """How many threads the GPU holds at once."""
        major, minor = self.capability
        each = 1024 if (major, minor) == (7, 5) else 1536 if minor and major == 8 else 2048
        return self.multiprocessors * (1536 if major >= 11 else each)

    @property
    def caches(self) -> bool:
        """Whether tensors come from CUDA's caching allocator, which ROCm shares."""
        return self.backend in ("cuda", "rocm")

    @property
    def kernels(self) -> Kernels:
        return Kernels("cuda", self.capability) if self.caches else Kernels("cpu")


def target_of(device: Device | None) -> Target:
    """Return the backend that runs on `device`, or refuse one that is not modelled."""
    target = _backend_of(device)
    if device is None or device.multiprocessors is None:
        return target
    return target._replace(multiprocessors=device.multiprocessors.value)


def _backend_of(device: Device | None) -> Target:
    if device is None:
        note = "No device is named, so the kernels and the driver's context are an A100's."
        return Target("cuda", notes=(note,))
    if device.backend == "cuda" and device.capability is None:
        note = f"{device.name} states no compute capability, so the kernels are those of 8.0."
        return Target("cuda", notes=(note,))
    if device.backend == "cuda" and device.capability is not None:
        return Target("cuda", device.capability)
    if device.backend == "rocm":
        note = "The kernels are CUDA's on compute capability 8.0, which ROCm's resemble."
        return Target("rocm", notes=(note,))
    if device.backend == "mps":
        return Target("mps", notes=("The operators are the CPU's; Metal's kernels differ.",))
    if device.backend == "cpu":
        return Target("cpu", simd=device.simd)
    if not device.backend:
        like_gpu = bool(device.capability) or not {"tf32", "float16"}.isdisjoint(device.matrix)
        guess = Target("cuda", device.capability or _AMPERE) if like_gpu else Target("cpu")
        note = f'{device.name} states no backend; by its rates it is taken as "{guess.backend}".'
        return guess._replace(notes=(note,))
    raise UsageError(
        f"pytorch is modelled on GPUs and CPUs, and {device.name} has kernels and an allocator "
        "of its own. Leave out --runtime for the graph's figures and the time bound"
    )
