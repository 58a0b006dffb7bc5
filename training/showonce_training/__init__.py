"""What needs torch: export, meta-training, the thesis, PODNet and evaluation."""

import os

# On a GPU, torch would build a few kernels of its own on first use, with a C compiler that many hosts lack.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
