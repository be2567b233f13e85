"""Tables in files and frames."""
