"""Compiles a scenario into the tasks and the arrival schedule that an engine runs."""
