"""What the package raises and warns with."""


class InputError(ValueError):
    """Bad input. The message names the argument or file, the fault and the remedy."""


class SolveError(RuntimeError):
    """A numerical solve failed. The message gives the likely cause and what to change."""


class FitWarning(UserWarning):
    """A fit finished with trouble that bears on how to read it."""
