"""The stage graph, staleness checks, run summaries and cleanup."""
