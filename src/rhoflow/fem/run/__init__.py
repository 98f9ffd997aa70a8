"""One run on one mesh: its start, its loop, and what watches it."""
