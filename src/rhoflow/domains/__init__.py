"""The sets on which flows live. Each makes meshes of itself on request."""
