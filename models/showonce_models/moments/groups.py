"""Where the groups lie among the features."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .networks import Array


@dataclass(frozen=True)
class Groups:
    slices: list[slice]
    members: Array  # [d, groups] of 0 and 1: multiplying by it sums over each group
    depth: Array  # [d]: the log of a feature's rank among its group's principal directions, centred

    @classmethod
    def of(cls, sizes: tuple[int, ...], xp: Any, dtype: Any) -> "Groups":
        slices = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        members = np.repeat(np.eye(len(sizes)), sizes, axis=0)
        ranks = [np.log(np.arange(size) + 4) for size in sizes]
        depth = np.concatenate([rank - rank.mean() for rank in ranks])
        return cls(slices, xp.asarray(members, dtype=dtype), xp.asarray(depth, dtype=dtype))
