"""DataFrame transforms that build DocDS's documents and training examples."""
