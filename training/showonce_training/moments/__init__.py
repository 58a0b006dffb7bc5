"""Meta-training of the moments mapping-model."""
