"""The scheme in space: from a density to the flux on every edge."""
