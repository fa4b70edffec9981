"""The two papers' experiments, run from start to report."""
