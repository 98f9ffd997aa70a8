"""Flows on a line without entropy, on nodes that move with the mass."""
