"""Benchmarks of photo methods: data sets, protocols, and the report that a run leaves."""
