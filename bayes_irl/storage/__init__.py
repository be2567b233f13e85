"""Saved posteriors: the file's schema, and a migration from each earlier format."""
