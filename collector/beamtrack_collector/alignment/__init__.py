"""Putting poses on a recording's clock and storing them."""
