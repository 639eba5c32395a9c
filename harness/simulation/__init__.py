"""Runs in virtual time: simulations, cost estimates and previews."""
