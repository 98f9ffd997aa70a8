"""What a researcher would write today for the paper's 2D problem.

Each module has a `solve` that returns the risk at `problem.TIMES`, and the lowest density seen.
"""
