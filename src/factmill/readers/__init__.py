"""Streaming readers for input files. They do not import Spark, and they run in executors."""
