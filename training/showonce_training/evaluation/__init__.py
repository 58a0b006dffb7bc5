"""Measures the served models, and what a user would otherwise build, on seeded episodes."""
