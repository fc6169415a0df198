"""What clients speak: one folder per format, over the same turn and events."""
