"""Following a flow, or gradient descent, through time."""
