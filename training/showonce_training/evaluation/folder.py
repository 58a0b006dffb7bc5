"""Evaluates on a user's own photos, and advises which model to pick and how many images to teach."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.stats import binomtest

from ..image_sets import ImageSet
from .episodes import QUERIES, CannotEvaluate, Pool, growing, rows_by_class
from .methods import Answers, Method, Served, taking
from .protocols import generator
from .report import Estimate, Report, Table

LADDER = (1, 2, 5, 10, 20, 50, 100)
WORTHWHILE = 1.0  # points of accuracy that justify a slower model, or more photos
MOST_NAMED = 8


def own_photos(images: ImageSet, methods: Sequence[Method], target: float, episodes: int, seed: int) -> Report:
    images, remarks = _distinct(images)
    labels = [repr(label) for label in np.unique(images.labels).tolist()]
    pools = [Pool(rows, min(QUERIES, (len(rows) + 2) // 4)) for rows in rows_by_class(images.labels)]
    tested = {class_id: pool for class_id, pool in enumerate(pools) if pool.queries}
    if len(tested) < 2:
        raise CannotEvaluate(f"{images.name} needs two classes or more, each with two different photos or more.")
    if lone := [label for class_id, label in enumerate(labels) if class_id not in tested]:
        remarks.append(f"Taught but not tested, having one photo only: {_listed(lone)}.")
    models = taking(len(pools), [m for m in methods if isinstance(m, Served)])
    baselines = [method for method in methods if not isinstance(method, Served)]

    most = min(max(pool.teachable for pool in pools), LADDER[-1])
    shots = [count for count in LADDER if count < 0.8 * most] + [most]
    random = generator(seed, images)
    drawn = [growing(pools, shots, random) for _ in range(episodes)]
    curve = Table(f"{images.name}: accuracy by shots", list(map(str, shots)))
    last = {}
    for method in (*models, *baselines):
        answers = method.run(method.features(images), drawn)
        curve.add(method.name, [[step.mean_recall for step in episode] for episode in answers])
        last[method.name] = [episode[-1] for episode in answers]

    names = [model.name for model in models]
    recall = Table(f"Each class's recall with up to {most} taught", names)
    for class_id, pool in tested.items():
        recalls = [_recalls(last[name], class_id) for name in names]
        recall.add(f"{labels[class_id]} ({len(pool.rows)})", np.transpose(recalls))
    pick, why = choose_model(curve, names)
    scarce = [
        labels[class_id]
        for class_id, pool in tested.items()
        if pool.teachable < most / 2 and np.mean(_recalls(last[pick], class_id)) < target
    ]
    remarks += [*_confusions(last[pick], labels), _on_new_photos(curve, pick, tested.values())]
    return Report([recall, curve], [curve], advice=[*remarks, why, shots_needed(curve, pick, target, scarce)])


def choose_model(curve: Table, models: Sequence[str]) -> tuple[str, str]:
    """The first model, unless another is surely and clearly better over the whole curve."""
    first, *others = models
    if not others:
        return first, f"Only {first} was tried; name more with --model to compare them."
    gains = {model: Estimate.of((curve.rows[model] - curve.rows[first]).mean(axis=1)) for model in others}
    best = max(gains, key=lambda model: gains[model].mean)
    gain = f"{best} scores {gains[best].mean:+.1f} ±{gains[best].interval:.1f} points against {first}"
    if gains[best].mean > max(WORTHWHILE, gains[best].interval):
        return best, f"Pick {best}. Averaged over the shots, {gain}."
    return first, f"Pick {first}: no other is clearly better. Averaged over the shots, {gain}."


def shots_needed(curve: Table, model: str, target: float, scarce: Sequence[str] = ()) -> str:
    """`scarce` are weak classes that ran out of photos early, and so flatten the curve."""
    means = [estimate.mean for estimate in curve.estimates(model)]
    for place, shots in enumerate(curve.columns):
        if min(means[place:]) >= target:
            return f"Teach {shots} a class: {model} then scores {means[place]:.1f}% (target {target:g}%)."
    short = f"With up to {curve.columns[-1]} a class, {model} scores {means[-1]:.1f}%, short of {target:g}%."
    if scarce:
        return f"{short} Take more photos of {_listed(scarce)}, and run this again."
    if len(means) < 4:  # too few points to show a plateau
        return f"{short} Take more photos, and run this again."
    if means[-1] - means[-2] >= WORTHWHILE:
        return f"{short} It is still rising, so take more photos, of the weakest classes first."
    return (
        f"{short} It has levelled off, so more of the same will help little: check the labels, set a region "
        "round what differs, or run a task."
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
    remarks = [f"{what}: {count}." for what, count in counts.items() if count]
    return images.subset(np.array(kept, int)), remarks


def _recalls(episodes: Sequence[Answers], class_id: int) -> list[float]:
    return [100 * np.mean(answers.top[answers.truth == class_id] == class_id) for answers in episodes]


def _confusions(episodes: Sequence[Answers], labels: Sequence[str]) -> list[str]:
    truth, top, *_ = map(np.concatenate, zip(*episodes, strict=True))
    asked = np.bincount(truth)
    wrong = Counter(zip(truth[truth != top], top[truth != top], strict=True))
    shares = sorted(((count / asked[a], labels[a], labels[b]) for (a, b), count in wrong.items()), reverse=True)
    worst = [f"{label} for {other} ({share:.1%})" for share, label, other in shares[:3]]
    return [f"Most often mistaken: {_listed(worst)}."] if worst else []


def _on_new_photos(curve: Table, model: str, pools: Iterable[Pool]) -> str:
    """Episodes reuse the same photos, so their interval says nothing of how few those are."""
    sizes = np.array([len(pool.rows) for pool in pools])
    effective = round(len(sizes) ** 2 / np.sum(1 / sizes))  # so many photos in even classes are as telling
    right = round(curve.estimates(model)[-1].mean / 100 * effective)
    low, high = binomtest(right, effective).proportion_ci(method="wilson")
    return f"Judging by {sizes.sum()} photos, expect {low:.0%} to {high:.0%} from {model} on new ones like them."


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
