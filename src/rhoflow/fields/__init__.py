"""Functions of position, from formulas, Python callables, tables and images."""
