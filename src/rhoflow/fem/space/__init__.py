"""A mesh as the solver sees it: nodes and weighted edges, spread over the ranks."""
