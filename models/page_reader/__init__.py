"""The page reader, which scores every entity pair of a window in one encoder pass."""
