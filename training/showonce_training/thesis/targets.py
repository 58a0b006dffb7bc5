"""The precomputation step (4.5): the weights that training on all the shots so far would give."""

import torch
from torch import Tensor

from .base_model import Layers, descend, rescale, untrained

CHUNK = 64  # episodes trained together; more would not fit a CPU's cache
RATE = 0.01
EPOCHS = 100


@torch.no_grad()
def precompute(shots: Tensor, start: Layers) -> Layers:
    """ω̃₁ … ω̃_k for [episodes, steps, classes, features], from `start`, which has a row an episode."""
    episodes, steps, _, _ = shots.shape
    targets = [shots.new_empty(episodes, steps, *layer.shape[1:], dtype=torch.bfloat16) for layer in start]
    for first in range(0, episodes, CHUNK):
        chunk = slice(first, first + CHUNK)
        layers = untrained([layer[chunk].to(shots.device, copy=True) for layer in start])
        for step in range(steps):
            descend([layers], shots[chunk, : step + 1], RATE, EPOCHS)
            for target, layer in zip(targets, layers, strict=True):
                target[chunk, step] = rescale(layer)
    return targets
