"""Drawing plain arrays on Matplotlib axes. Imported only when something is to be drawn."""
