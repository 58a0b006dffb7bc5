"""Evaluates on a user's own photos, and advises which model to pick and how many images to teach."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.stats import binomtest

from ..image_sets import ImageSet
from .episodes import QUERIES, CannotEvaluate, Pool, growing, rows_by_class, subset
from .methods import Answers, Method, Served, taking
from .protocols import generator
from .report import Estimate, Report, Table

LADDER = (1, 2, 5, 10, 20, 50, 100)
WORTHWHILE = 1.0  # points of accuracy that justify a slower model, or more photos


def own_photos(
    images: ImageSet, methods: Sequence[Method], target: float, episodes: int, seed: int
) -> Report:
    images, remarks = _distinct(images)
    labels = np.unique(images.labels).tolist()
    pools = [Pool(rows, min(QUERIES, (len(rows) + 2) // 4)) for rows in rows_by_class(images.labels)]
    if sum(pool.queries > 0 for pool in pools) < 2:
        raise CannotEvaluate(
            f"{images.name} needs two classes or more, each with two different photos or more."
        )
    if lone := [label for label, pool in zip(labels, pools, strict=True) if not pool.queries]:
        remarks.append(f"Taught but not tested, having one photo only: {', '.join(map(repr, lone))}.")
    methods = taking(len(pools), methods)
    models = taking(len(pools), [method for method in methods if isinstance(method, Served)])

    most = min(max(pool.teachable for pool in pools), LADDER[-1])
    shots = [count for count in LADDER if count < 0.8 * most] + [most]
    random = generator(seed, images)
    drawn = [growing(pools, shots, random) for _ in range(episodes)]
    curve = Table(f"{images.name}: accuracy by shots", list(map(str, shots)))
    last = {}
    for method in methods:
        answers = method.run(method.features(images), drawn)
        curve.add(method.name, [[step.mean_recall for step in episode] for episode in answers])
        last[method.name] = [episode[-1] for episode in answers]

    pick, why = choose_model(curve, [model.name for model in models])
    recall = Table(f"Each class's recall with up to {most} taught", [model.name for model in models])
    for class_id, (label, pool) in enumerate(zip(labels, pools, strict=True)):
        if pool.queries:
            samples = [
                [100 * np.mean(a.top[a.truth == class_id] == class_id) for a in last[m]]
                for m in recall.columns
            ]
            recall.add(f"{label!r} ({len(pool.rows)})", np.transpose(samples))
    remarks += _confusions(last[pick], labels)
    remarks.append(_on_new_photos(curve.estimates(pick)[-1].mean, pools))
    return Report([recall, curve], [curve], advice=[*remarks, why, shots_needed(curve, pick, target)])


def choose_model(curve: Table, models: Sequence[str]) -> tuple[str, str]:
    """The first model, unless another is surely and clearly better over the whole curve."""
    first, *others = models
    if not others:
        return first, f"Only {first} was tried; name more with --model to compare them."
    gains = {model: Estimate.of((curve.rows[model] - curve.rows[first]).mean(axis=1)) for model in others}
    best = max(gains, key=lambda model: gains[model].mean)
    gain = f"{gains[best].mean:+.1f} ±{gains[best].interval:.1f} points"
    if gains[best].mean > max(WORTHWHILE, gains[best].interval):
        return best, f"Pick {best}: it scores {gain} against {first}, averaged over the shots."
    return (
        first,
        f"Pick {first}: no other is clearly better. The best of them, {best}, scores {gain} against it.",
    )


def shots_needed(curve: Table, model: str, target: float) -> str:
    means = [estimate.mean for estimate in curve.estimates(model)]
    for place, shots in enumerate(curve.columns):
        if min(means[place:]) >= target:
            return f"Teach {shots} a class: {model} then scores {means[place]:.1f}% (target {target:g}%)."
    short = f"With up to {curve.columns[-1]} a class, {model} scores {means[-1]:.1f}%, short of {target:g}%."
    if len(means) < 4:  # too few points to show a plateau
        return f"{short} Take more photos, and run this again."
    if means[-1] - means[-2] >= WORTHWHILE:
        return f"{short} It is still rising, so take more photos, of the weakest classes first."
    return (
        f"{short} It has levelled off, so more of the same will help little: check the labels, add photos to "
        "the smallest classes, set a region round what differs, or run a task."
    )


def _distinct(images: ImageSet) -> tuple[ImageSet, list[str]]:
    """A copy that is taught would make its twin an easy query."""
    copies = defaultdict(list)
    for row, digest in enumerate(images.digests):
        copies[digest].append(row)
    kept = [rows[0] for rows in copies.values() if len(set(images.labels[rows])) == 1]
    counts = {
        "Copies of another file, left out": len(images) - len(copies),
        "Photos found under two labels, left out": len(copies) - len(kept),
    }
    return subset(images, np.array(kept, int)), [
        f"{what}: {count}." for what, count in counts.items() if count
    ]


def _confusions(episodes: Sequence[Answers], labels: Sequence[str]) -> list[str]:
    truth, top, *_ = map(np.concatenate, zip(*episodes, strict=True))
    asked = np.bincount(truth)
    wrong = Counter(zip(truth[truth != top], top[truth != top], strict=True))
    shares = Counter({pair: count / asked[pair[0]] for pair, count in wrong.items()})
    worst = [f"{labels[a]!r} for {labels[b]!r} ({share:.1%})" for (a, b), share in shares.most_common(3)]
    return [f"Most often mistaken: {', '.join(worst)}."] if worst else []


def _on_new_photos(accuracy: float, pools: Sequence[Pool]) -> str:
    """Episodes reuse the same photos, so their interval says nothing of how few those are."""
    sizes = np.array([len(pool.rows) for pool in pools if pool.queries])
    effective = round(len(sizes) ** 2 / np.sum(1 / sizes))  # as many even photos give as wide an interval
    low, high = binomtest(round(accuracy / 100 * effective), effective).proportion_ci(method="wilson")
    return f"With {sizes.sum()} photos to test on, the last column means {low:.0%} to {high:.0%} on new ones."
