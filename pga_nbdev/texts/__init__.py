"""From a source of texts to contexts."""
