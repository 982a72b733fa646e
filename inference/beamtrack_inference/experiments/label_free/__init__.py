"""Rahimi and Recht's studies on generated data, and the methods that only they use."""
