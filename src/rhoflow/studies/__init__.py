"""Sweeps of N, the step and δ, which measure how a network approaches its limits."""
