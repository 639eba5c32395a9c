"""Loads and validates scenario files, and compiles them into workloads."""
