"""Reparametrisations: the maps from parameters to weights."""
