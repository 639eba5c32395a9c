"""The clients that send measured requests."""
