"""The Locust plugin. The master coordinates a run, and the workers send its load; a single process does both."""
