"""One message for a file that cannot be read, whichever library found that out."""

import contextlib
from collections.abc import Iterator

from jaxcross.harness.errors import UsageError


class WrongFormatError(ValueError):
    """A file is intact, but of a kind that cannot be used. The message has the remedy."""


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns any reader's error into a `UsageError`. The libraries share no error class."""
    try:
        yield
    except (UsageError, MemoryError, ImportError):
        raise
    except WrongFormatError as error:
        raise UsageError(f"Cannot read {what}: {error}.") from error
    except Exception as error:
        detail = str(error).partition("\n")[0][:300]
        raise UsageError(
            f"Cannot read {what}: it is cut short, damaged or in another format "
            f"({type(error).__name__}: {detail}). Copy or save it again."
        ) from error
