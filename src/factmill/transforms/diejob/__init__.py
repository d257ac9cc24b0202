"""DataFrame transforms for DIEJOB's graph, label propagation and training data."""
