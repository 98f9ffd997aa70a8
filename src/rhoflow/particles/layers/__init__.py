"""SGD for any two-layer network."""
