"""The studies of both papers, over several seeds."""
