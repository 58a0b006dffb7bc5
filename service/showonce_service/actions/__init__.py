"""What callers can do to a session, a module for each kind of thing. Knows nothing of HTTP."""
