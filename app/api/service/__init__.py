"""The proxy's own routes, with the inspector and its page."""
