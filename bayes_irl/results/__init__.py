"""Summaries, checks, plots, the report and storage. Indices become labels here."""
