"""Particles that drift and diffuse: Langevin systems and the nonlinear dynamics."""
