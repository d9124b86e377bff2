"""A training pass recorded once as a CUDA graph, so that the GPU no longer waits for Python to launch each kernel."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import torch
from torch import Tensor

from rs_engine.task import Batch

_Result = TypeVar("_Result")

# Libraries choose and build their kernels in the first calls, which a graph cannot hold.
_PLAIN_CALLS = 2


class Replay(Generic[_Result]):
    """`work` on batches of one shape. After a few calls its Python stops running, and one result is refilled."""

    def __init__(self, work: Callable[[list[Batch]], _Result], device: torch.device) -> None:
        self._work, self._device, self._calls = work, device, 0
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self, batches: list[Batch]) -> _Result:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= _PLAIN_CALLS:
                return self._on_own_stream(batches)
            if self._calls == _PLAIN_CALLS + 1:
                self._inputs = [*_tensors(batches)]
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._result = self._work(batches)
            for kept, given in zip(self._inputs, _tensors(batches), strict=True):
                kept.copy_(given)
            self._graph.replay()
        return self._result

    def _on_own_stream(self, batches: list[Batch]) -> _Result:
        """Autograd ties each parameter to the stream that first used it, and a graph cannot record the default one."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._work(batches)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result


def _tensors(batches: list[Batch]) -> Iterator[Tensor]:
    for batch in batches:
        yield from (*batch.layers.values(), batch.labels, *_tensors([batch.target] if batch.target else []))
