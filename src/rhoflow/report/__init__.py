"""Pictures of a whole run: the report page, separate figures and the animation."""
