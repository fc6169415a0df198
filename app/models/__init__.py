"""The upstream, its models, and what has been learned of each."""
