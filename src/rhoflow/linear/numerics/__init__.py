"""Numerical tools that know nothing of flows."""
