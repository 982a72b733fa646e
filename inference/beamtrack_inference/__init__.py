"""Models, their training and evaluation, and the position service."""
