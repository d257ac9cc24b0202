"""In-process extraction, and explanations of stored facts."""
