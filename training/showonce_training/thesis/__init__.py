"""Huber 2020, "Sample-incremental meta-learning": chapters 4 and 5. Section and equation numbers are its."""
