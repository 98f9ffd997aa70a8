"""Mesh sources, each turned into node coordinates and blocks of cells."""
