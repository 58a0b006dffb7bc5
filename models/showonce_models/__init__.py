"""What runs at inference: decoding, extractors, learners and their shipped weights. Never imports torch."""

import os

# ONNX Runtime reports usage to its maker unless this is set before the library is loaded.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
