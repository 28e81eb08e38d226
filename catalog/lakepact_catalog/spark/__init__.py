"""The client of a Spark Connect server, to which workers hand the work on large tables."""
