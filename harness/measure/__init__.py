"""Counters, their aggregation, cost tracking and the lag estimators. These modules do no I/O and read no clock."""
