"""The errors that rhoflow raises on purpose."""


class InputError(ValueError):
    """Bad input, or a job that is refused. The message names the cause."""


class SolverError(RuntimeError):
    """A computation on valid input that could not be completed."""
