"""Arrow functions that merge the extractors' evidence into facts."""
