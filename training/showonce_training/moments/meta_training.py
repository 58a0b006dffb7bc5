"""From sets of labelled images to a model's file."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from showonce_models.arrays import Floats, Tensors
from showonce_models.backbones import Backbone
from showonce_models.errors import CannotLearn
from showonce_models.moments import MomentsLearner
from showonce_models.moments.projection import Projection

from ..image_sets import ImageSet
from .episodes import Domain
from .fitting import Trainer
from .synthetic import Studio, synthetic_sets

# The statistics in use, and the features that each gives. With 704 in all, 100 classes fit in 3.3 MB.
KEPT = {"3.mean": 16, "6.mean": 40, "6.std": 40, "9.mean": 48, "9.std": 56, "12.std": 40, "12.max": 80, "12.cls": 384}
NUISANCES = 96
SYNTHETIC_SHARE = 0.3  # of the episodes; the sets have equal shares of the rest


@dataclass(frozen=True)
class Recipe:
    episodes: int
    synthetic_domains: int
    seed: int


def meta_train(
    sets: Sequence[ImageSet], backbone: Backbone, extract: Callable[[ImageSet], Floats], recipe: Recipe
) -> bytes:
    """`extract` gives a set's pooled statistics under `backbone`. No image of a `test` split is looked at."""
    sets = [_trainable(images) for images in sets]
    real = [_domain(images, extract(images)) for images in sets]
    synthetic = [
        replace(_domain(images, extract(images)), fixed_camera=images.name == Studio.fixed_camera.__name__)
        for images in synthetic_sets(sets, recipe.synthetic_domains, recipe.seed)
    ]
    shares = np.array(
        [(1 - SYNTHETIC_SHARE) / len(real) for _ in real] + [SYNTHETIC_SHARE / len(synthetic) for _ in synthetic]
    )

    projection = Projection(backbone, _principal_directions(real + synthetic, shares, backbone))
    domains = [replace(domain, classes=list(map(projection, domain.classes))) for domain in real + synthetic]
    nuisances = _nuisances(domains[: len(real)], projection.sizes)
    trainer = Trainer(domains, shares, projection.sizes, nuisances, recipe.seed)
    learner = MomentsLearner(projection, trainer.train(recipe.episodes))
    provenance = {"trained_on": ", ".join(images.name for images in sets)} | asdict(recipe)
    return learner.to_bytes({key: str(value) for key, value in provenance.items()})


def _principal_directions(domains: Sequence[Domain], shares: Floats, backbone: Backbone) -> Tensors:
    images = [sum(map(len, domain.classes)) for domain in domains]
    weights = np.repeat(shares / shares.sum() / images, images).astype(np.float32)
    tensors: Tensors = {}
    for name, kept in KEPT.items():
        rows = np.concatenate([own[:, backbone.groups[name]] for d in domains for own in d.classes])
        centre = weights @ rows
        units = (rows - centre) / np.linalg.norm(rows - centre, axis=1, keepdims=True).clip(min=1e-6)
        directions = np.linalg.eigh(units.T * weights @ units).eigenvectors[:, ::-1][:, :kept]
        tensors |= {f"{name}.centre": centre, f"{name}.directions": directions.astype(np.float16)}
    return tensors


def _nuisances(domains: Sequence[Domain], sizes: tuple[int, ...]) -> Floats:
    """[directions, d]: the main ways in which images of one class differ, such as background, pose and style."""
    gaps = (np.concatenate([images - images.mean(axis=0) for images in d.classes]) for d in domains)
    covariance = np.sum([rows.T @ rows / len(rows) for rows in gaps], axis=0)
    emphasis = np.sqrt(np.repeat(sizes, sizes))  # or the small groups, whose features vary most, would take all
    values, vectors = np.linalg.eigh(covariance * np.outer(emphasis, emphasis))
    above_the_rest = values[-NUISANCES:] - values[-NUISANCES - 1]
    rows = (vectors[:, -NUISANCES:] * np.sqrt(above_the_rest)).T / emphasis
    nuisances: Floats = (rows / np.sqrt(4 * covariance.diagonal().mean() + 1e-12)).astype(np.float32)
    return nuisances


def _trainable(images: ImageSet) -> ImageSet:
    images = images.only(*(split for split in np.unique(images.splits) if split.lower() != "test"))
    if (np.unique(images.labels, return_counts=True)[1] > 1).sum() < 2:
        raise CannotLearn(f"{images.name} needs two classes of two images or more, outside a `test` split.")
    return images


def _domain(images: ImageSet, pooled: Floats) -> Domain:
    classes = (pooled[images.labels == label] for label in np.unique(images.labels))
    return Domain(images.name, [rows for rows in classes if len(rows) > 1])
