"""Steady states: finding them, their rates, and their branches along a parameter."""
