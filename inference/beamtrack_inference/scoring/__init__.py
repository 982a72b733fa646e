"""How far tracks lie from the reference poses: scores, tables, plots and the report."""
