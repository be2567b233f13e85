"""The closed form for comparisons among many items, each with a strength of its own."""
