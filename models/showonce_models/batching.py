"""The GPU's extractor: images from all requests run together, in a few fixed batch sizes."""

import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import OrtValue, RunOptions

from .arrays import Pixels
from .backbones import Device
from .exports import Export
from .extractor import Extraction, Extractor, Loader
from .runtime import open_on_cpu, open_on_cuda

BATCH_SIZES = (1, 4, 16, 32)
DTYPES = {"tensor(uint8)": np.uint8, "tensor(float16)": np.float16, "tensor(float)": np.float32}


@dataclass(eq=False)
class _Stage:
    """A graph with buffers at fixed addresses for each batch size, as replaying a CUDA graph requires."""

    session: Any
    device: Device
    _bound: dict[int, tuple[Any, dict[str, Any]]] = field(default_factory=dict)

    def allocate(self, port: Any, size: int) -> Any:
        return OrtValue.ortvalue_from_shape_and_type([size, *port.shape[1:]], DTYPES[port.type], self.device)

    def run(self, size: int, source: Any) -> dict[str, Any]:
        """`source` must be the same buffer on every run of one size."""
        if size not in self._bound:
            binding = self.session.io_binding()
            binding.bind_ortvalue_input(self.session.get_inputs()[0].name, source)
            outputs = {port.name: self.allocate(port, size) for port in self.session.get_outputs()}
            for name, buffer in outputs.items():
                binding.bind_ortvalue_output(name, buffer)
            self._bound[size] = binding, outputs
        binding, outputs = self._bound[size]
        options = RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(size))
        binding.synchronize_inputs()
        self.session.run_with_iobinding(binding, options)
        return outputs


@dataclass
class _Job:
    pixels: Pixels
    tail: _Stage | None
    keep_tokens: bool
    future: Future[Extraction]


class BatchingExtractor(Extractor[_Stage]):
    """The pool decodes; one thread, which owns the CUDA graphs, runs whatever is waiting and never waits for more."""

    appetite = 2 * BATCH_SIZES[-1]

    def __init__(self, export: Export, device: Device, pool: ThreadPoolExecutor) -> None:
        self._device = device
        super().__init__(export, "cuda", pool)  # the GPU's precision, also where tests run this on a CPU
        self.provider = self._trunk.session.get_providers()[0]
        port = self._trunk.session.get_inputs()[0]
        self._pixels = {size: self._trunk.allocate(port, size) for size in BATCH_SIZES}
        self._staging = np.zeros((BATCH_SIZES[-1], *port.shape[1:]), np.uint8)
        self._waiting: queue.SimpleQueue[list[_Job]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="batches", daemon=True).start()

    def _open(self, graph: Path | bytes) -> _Stage:
        return _Stage(open_on_cuda(graph) if self._device == "cuda" else open_on_cpu(graph), self._device)

    def submit(self, load: Loader, tail: _Stage | None = None, tokens: bool = False) -> Future[Extraction]:
        future: Future[Extraction] = Future()

        def decode() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    self._waiting.put([_Job(load(), tail or self._stock_tail, tokens, future)])
                except Exception as error:
                    future.set_exception(error)

        self._pool.submit(decode)
        return future

    def warm_up(self) -> None:
        """Capture each size's graph now, which is slow, rather than under a request."""
        self.probe()
        for size in BATCH_SIZES * 3:  # the runtime captures on a later run than the first
            jobs = [_Job(self._staging[0].copy(), self._stock_tail, False, Future()) for _ in range(size)]
            self._waiting.put(jobs)
            jobs[-1].future.result()

    def _serve(self) -> None:
        while True:
            jobs = self._waiting.get()
            while len(jobs) < BATCH_SIZES[-1] and not self._waiting.empty():
                jobs += self._waiting.get()
            try:
                self._run(jobs)
            except Exception as error:
                for job in jobs:
                    if not job.future.done():
                        job.future.set_exception(error)

    def _run(self, jobs: list[_Job]) -> None:
        size = next(size for size in BATCH_SIZES if size >= len(jobs))
        np.stack([job.pixels for job in jobs], out=self._staging[: len(jobs)])
        self._pixels[size].update_inplace(self._staging[:size])
        trunk = self._trunk.run(size, self._pixels[size])
        pooled = trunk["pooled"].numpy()
        tokens = trunk["tokens"].numpy().copy() if any(job.keep_tokens for job in jobs) else None
        # Each tail runs on the whole batch, since its CUDA graph reads the trunk's buffer where it lies.
        for tail in dict.fromkeys(job.tail for job in jobs):
            parts = [pooled, tail.run(size, trunk["tokens"])["pooled"].numpy()] if tail else [pooled]
            whole = np.concatenate(parts, axis=1)
            for row, job in enumerate(jobs):
                if job.tail is tail:
                    kept = tokens[row] if tokens is not None and job.keep_tokens else None
                    job.future.set_result(Extraction(whole[row], kept))
