"""Drawing points from a density."""
