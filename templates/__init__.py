"""Chat templates: finding them, rendering them, and learning a model's ways from them. Private."""
