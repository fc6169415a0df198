"""HTTP to the upstream. Nothing here knows what a request means."""
