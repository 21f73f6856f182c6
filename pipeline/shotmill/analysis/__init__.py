"""Datasets, error rates, thresholds and figures."""
