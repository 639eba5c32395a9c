"""Simulate a full disk with a file size limit."""

import resource
from contextlib import contextmanager


@contextmanager
def limit_file_size(max_bytes):
    """Make a write beyond `max_bytes` of a file partial, and the next one fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
