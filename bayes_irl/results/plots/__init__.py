"""Plots that ArviZ lacks. Each is a list of panels: functions that fill one Axes."""
