"""The scheme in time. It sees fluxes, and knows nothing of how they are found."""
