"""Compares designs: runs them with the same load and seeds, ranks them, and searches for rates and shard counts."""
