"""Defines the pydantic model of a scenario file. Class and field docstrings become the JSON Schema's descriptions."""
