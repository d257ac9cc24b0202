"""DataFrame transforms of the knowledge base."""
