"""Probes: the queries that measure how long a write takes to become visible in an index. They do no I/O."""
