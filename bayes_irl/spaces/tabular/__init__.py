"""States that can be listed, with known or estimated dynamics."""
