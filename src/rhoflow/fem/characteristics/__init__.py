"""Weighted points that follow the forces, in 2D and 3D, for flows that nothing smooths."""
