"""Where a flow ends."""
