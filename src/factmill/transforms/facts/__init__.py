"""DataFrame transforms that merge the extractors' scores into facts."""
