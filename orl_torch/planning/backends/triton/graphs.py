"""Replaying a loop of small launches as one CUDA graph."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from orl_torch.planning.backends.triton.fallback import as_launch_error

MOST_GRAPHS = 4
MOST_NUMBERS = 2**23
"""A graph keeps its arrays, so it is bounded. A larger loop does not wait for its launches."""

Inputs = Sequence[Tensor | None]


def replayed(function: Callable[..., Tensor], key: Hashable, inputs: Inputs, size: int) -> Tensor:
    """`function(*inputs)` on contiguous inputs. The result is valid until the next call.

    `key` must hold all else that the function depends on, and `size` counts the numbers it needs.
    """
    device = next(x.device for x in inputs if x is not None)
    if size <= MOST_NUMBERS and may_capture(device):
        forms = tuple(None if x is None else (x.shape, x.dtype) for x in inputs)
        graph = _graph(device, key, forms, torch.get_float32_matmul_precision())
        if graph.called_before:  # a capture costs more than one plain run
            return graph.run(function, inputs, device)
        graph.called_before = True
    return function(*(None if x is None else x.contiguous() for x in inputs))


def may_capture(device: torch.device) -> bool:
    """A capture breaks other threads' CUDA calls, and streams would race on a graph's arrays."""
    if device.type != "cuda" or threading.active_count() > 1:
        return False
    with torch.cuda.device(device):
        by_default = torch.cuda.current_stream() == torch.cuda.default_stream()
        return by_default and not torch.cuda.is_current_stream_capturing()


def capture(call: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """A function that replays `call` on the same memory, and gives its result."""
    with torch.cuda.device(device), as_launch_error():
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            call()  # compiling and cuBLAS's workspace cannot be captured
        with torch.cuda.graph(graph, stream=stream):
            result = call()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


class _Graph:
    """Every call copies all of its inputs in, so nothing here can go stale."""

    def __init__(self) -> None:
        self.called_before = False
        self._buffers: Inputs = ()
        self._replay: Callable[[], Tensor] | None = None

    def run(self, function: Callable[..., Tensor], inputs: Inputs, device: torch.device) -> Tensor:
        if self._replay is None:
            # The buffers outlive the caller's mode.
            with torch.inference_mode(False), torch.no_grad():
                self._buffers = [None if x is None else x.new_zeros(x.shape) for x in inputs]
                self._replay = capture(lambda: function(*self._buffers), device)
        for buffer, given in zip(self._buffers, inputs, strict=True):
            if buffer is not None and given is not None:
                buffer.copy_(given)
        return self._replay()


@lru_cache(maxsize=MOST_GRAPHS)
def _graph(*key: Hashable) -> _Graph:
    return _Graph()
