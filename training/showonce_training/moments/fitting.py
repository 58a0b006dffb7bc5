"""Trains the three networks: the ridge's end to end through the solve, then the two that read its scores."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from showonce_models.arrays import Floats, Tensors
from showonce_models.moments import base_model, mapping
from showonce_models.moments.groups import Groups
from showonce_models.moments.networks import run
from showonce_models.moments.novelty import novelty_clues, novelty_weights
from showonce_models.moments.scatter import Moments

from .episodes import Domain, Episode, draw, some_images
from .row_scatter import episode_moments

HIDDEN = 32
EPISODES_PER_STEP = 4
STRANGERS = 24
# The share of taught classes' images that each setting refuses, over the training episodes.
REFUSED = {"loose": 0.007, "normal": 0.025, "strict": 0.08}


class Examples(NamedTuple):
    clues: Tensor  # [images, clues]
    unknown: Tensor  # [images], 0 or 1


class Trainer:
    def __init__(self, domains: Sequence[Domain], shares: Floats, sizes: tuple[int, ...], seed: int) -> None:
        self.domains, self.shares = domains, shares / shares.sum()
        self.groups = Groups.of(sizes, torch, torch.float32)
        self.random = np.random.default_rng(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.networks: dict[str, Tensor] = {}

    def train(self, episodes: int) -> Tensors:
        self.train_solve(episodes)
        self.train_gate(episodes // 2)
        return {name: tensor.detach().numpy() for name, tensor in self.networks.items()}

    def train_solve(self, episodes: int) -> None:
        samples = [self.draw()[1] for _ in range(min(episodes, 150))]
        clues = [mapping.ridge_clues(episode_moments(episode.support), self.groups) for episode in samples]
        parameters = self.create("ridge", torch.cat(clues), outputs=2)
        with torch.no_grad():
            clues = [self.read(episode, episode.queries)[2].clues[:8] for episode in samples]
        parameters += self.create("temperature", torch.cat(clues), outputs=1)

        def loss() -> Tensor:
            episode = self.draw()[1]
            logits = base_model.logits(self.networks, self.read(episode, episode.queries)[2])
            return cross_entropy(logits, torch.from_numpy(episode.labels))

        steps = _progress(range(-(-episodes // EPISODES_PER_STEP)), "Training the solve")
        _minimise(loss, parameters, steps, -(-episodes // EPISODES_PER_STEP), EPISODES_PER_STEP)

    def train_gate(self, episodes: int) -> None:
        with torch.no_grad():
            drawn = [
                self.gate_examples() for _ in _progress(range(episodes + 1), "Showing the gate strangers")
            ]
        clues, unknown = (torch.cat(column) for column in zip(*drawn, strict=True))
        parameters = self.create("gate", clues, outputs=1)

        def loss() -> Tensor:
            rows = torch.randint(len(clues), (512,), generator=self.generator)
            return binary_cross_entropy_with_logits(
                run(self.networks, "gate", clues[rows])[:, 0], unknown[rows]
            )

        _minimise(loss, parameters, _progress(range(episodes + 1), "Training the gate"), episodes + 1, 1)
        known = run(self.networks, "gate", clues[unknown == 0]).detach()
        for strictness, share in REFUSED.items():
            self.networks[f"gate.{strictness}"] = known.quantile(1 - share)[None]

    def gate_examples(self) -> Examples:
        domain, episode = self.draw(least_classes=1)
        known = self.random.permutation(episode.queries)[: 2 * STRANGERS]
        elsewhere = [images for other in self.domains if other is not domain for images in other.classes[:50]]
        strangers = [
            some_images(pool, STRANGERS, self.random) for pool in (episode.untaught, elsewhere) if pool
        ]
        moments, weights, reading = self.read(episode, np.concatenate([known, *strangers]))
        clues = novelty_clues(weights | novelty_weights(moments, self.groups), self.groups, reading)
        return Examples(clues, (torch.arange(len(clues)) >= len(known)).float())

    def draw(self, least_classes: int = 2) -> tuple[Domain, Episode]:
        domain = self.domains[self.random.choice(len(self.domains), p=self.shares)]
        return domain, draw(domain, self.random, least_classes)

    def read(
        self, episode: Episode, queries: Floats
    ) -> tuple[Moments, dict[str, Tensor], base_model.Reading]:
        moments, features = episode_moments(episode.support), torch.from_numpy(queries)
        fit = mapping.solve(moments, mapping.choose_ridge(self.networks, moments, self.groups))
        weights = mapping.base_weights(moments, self.groups, fit)
        return (
            moments,
            weights,
            base_model.read(weights, self.groups, features, base_model.score(weights, features)),
        )

    def create(self, name: str, samples: Tensor, outputs: int) -> list[Tensor]:
        """A network that standardises inputs like `samples` and at first answers 0. Gives its parameters."""
        inputs = samples.shape[1]
        trained = {f"{name}.shortcut": torch.zeros(inputs, outputs)}
        for part, shape in (
            ("first", (inputs, HIDDEN)),
            ("second", (HIDDEN, HIDDEN)),
            ("last", (HIDDEN, outputs)),
        ):
            gain = 0 if part == "last" else shape[0] ** -0.5
            trained[f"{name}.{part}.weight"] = gain * torch.randn(shape, generator=self.generator)
            trained[f"{name}.{part}.bias"] = torch.zeros(shape[1])
        self.networks |= trained | {f"{name}.centre": samples.mean(0), f"{name}.scale": samples.std(0) + 0.1}
        return [tensor.requires_grad_() for tensor in trained.values()]


def _minimise(
    loss: Callable[[], Tensor], parameters: list[Tensor], steps: Iterable[int], total: int, repeats: int
) -> None:
    optimiser = torch.optim.AdamW(parameters, lr=0.01, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, total)
    for _ in steps:
        optimiser.zero_grad()
        for _ in range(repeats):
            (loss() / repeats).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        schedule.step()


def _progress(steps: range, description: str) -> Iterable[int]:
    return track(steps, description, console=Console(stderr=True))
