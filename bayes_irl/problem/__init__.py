"""The decision problem, the log and the features. Labels become indices here."""
