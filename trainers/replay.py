"""A CUDA graph. These networks' kernels are so short that launching them one by one takes most of a step."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 2


class Replay:
    """Records the kernels of `work` once. A call launches them all together, on new inputs of the same shapes."""

    def __init__(self, work: Callable[..., Tensor], *examples: Tensor):
        self._inputs = [example.clone() for example in examples]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):  # cuDNN chooses its algorithms, which cannot be recorded
                work(*self._inputs)
        self._graph = torch.cuda.CUDAGraph()
        # NCCL's own thread goes on polling the device meanwhile.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._result = work(*self._inputs)

    def __call__(self, *inputs: Tensor) -> Tensor:
        for recorded, new in zip(self._inputs, inputs, strict=True):
            recorded.copy_(new)
        self._graph.replay()
        return self._result.clone()
