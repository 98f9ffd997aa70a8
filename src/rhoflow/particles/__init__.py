"""Particle systems: SGD ensembles, Langevin particles and the nonlinear dynamics."""
