"""Parts of messages about bad input."""

from collections.abc import Iterator
from contextlib import contextmanager

from rhoflow.core.checks import Array
from rhoflow.errors import InputError


@contextmanager
def prefixing_input_errors(subject: str) -> Iterator[None]:
    """Say which input the errors raised in the block are about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def format_point(point: Array) -> str:
    return f"({', '.join(f'{coordinate:.6g}' for coordinate in point)})"
