"""From a planned request to the events of its reply."""
