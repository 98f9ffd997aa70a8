"""Choosing meshes, and estimating errors by comparing them."""
