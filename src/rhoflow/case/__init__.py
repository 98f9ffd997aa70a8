"""Case files: their syntax, their keys, and running them."""
