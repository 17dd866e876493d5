"""Logging the exceptions of users' code."""

import logging
import traceback

log = logging.getLogger("elenco")


def log_exception(message: str, error: BaseException) -> None:
    if log.hasHandlers():
        log.error("%s", message, exc_info=error)
        return
    # Python's last resort writes straight to the terminal, and the error may quote a model's text.
    text = "".join(traceback.format_exception(error)).rstrip()
    log.error("%s\n%s", message, "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text))
