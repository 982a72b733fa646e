"""Positions without reference poses: Rahimi and Recht's unsupervised regression, on beam SNRs."""
