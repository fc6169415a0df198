"""Keep a generation in a file, and explain it later with no server."""
