"""A session: what is stored of it, how it changes, and how replicas read and write it safely."""
