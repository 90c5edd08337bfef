"""The exceptions that the native module raises, and the logger that it writes to."""

import logging
import sys


class Error(RuntimeError):
    """Everything that Tessera raises of its own."""

    __module__ = "tessera"


class InputError(Error, ValueError):
    """A fault in a config, a file or an argument."""

    __module__ = "tessera"


class OutOfMemory(Error, MemoryError):
    """A device, or the host, could not supply an allocation."""

    __module__ = "tessera"


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up for each line, since notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


logger = logging.getLogger("tessera")
if not logger.handlers:
    logger.addHandler(_StandardError())
    logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
