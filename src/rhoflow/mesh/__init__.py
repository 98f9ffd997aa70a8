"""Meshes as plain arrays: reading them, checking them, and finding points in them."""
