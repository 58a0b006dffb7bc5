"""PODNet (Douillard, Cord, Ollion, Robert and Valle, ECCV 2020), as its authors' code computes it.

The method is `losses`, `classifier`, `memory` and `training`. `task` applies it to a session's tail, and
`benchmark` to the paper's networks.
"""
