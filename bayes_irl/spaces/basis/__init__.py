"""States that are vectors of numbers, whose functions are held on a basis."""
