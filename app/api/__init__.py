"""What clients speak: one module per format, over the same turn and events."""
