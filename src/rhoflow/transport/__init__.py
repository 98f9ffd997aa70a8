"""The Wasserstein-2 distance with certified bounds, and transport plans."""
