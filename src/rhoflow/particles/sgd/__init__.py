"""Bump networks with finitely many neurons: stochastic gradient descent and ridge regression."""
