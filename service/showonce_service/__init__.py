"""The HTTP service, its stores, the task worker and the `showonce` command."""
