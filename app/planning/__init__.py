"""What the client wants, and what to send for it."""
