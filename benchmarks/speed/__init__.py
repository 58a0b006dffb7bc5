"""showonce against the usual serving stack, and against itself. docs/speed.md has the figures."""
