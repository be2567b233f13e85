"""Logs, choice tables, labels and clocks. Labels become indices here, once."""
