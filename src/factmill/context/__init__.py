"""The context in which a job runs, and the cache key that records what it reads."""
