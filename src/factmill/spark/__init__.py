"""The Spark session, job submission, and reading and writing DataFrames."""
