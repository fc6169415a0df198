"""Log lines, as text or JSON. They hold no prompt, reply or key."""

import contextlib
import json
import logging
import re
import sys
import time
from collections.abc import Mapping
from contextvars import ContextVar
from functools import lru_cache

log = logging.getLogger("thinkproxy")
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_own_handler: "_Lines | None" = None
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ONE_WORD = re.compile(r'[^\s"=]+')


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would act on."""
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def log_request(level: int, line: str, fields: Mapping[str, object]) -> None:
    """Where the proxy has set up the log itself, this line skips the logging module, which nearly doubles its cost."""
    if _own_handler is None:
        log.log(level, "%s", line, extra={"fields": fields})
    elif log.isEnabledFor(level):
        _own_handler.write(logging.getLevelName(level), line, fields)


def configure_logging(log_format: str, level: str) -> None:
    global _own_handler
    _own_handler = _Lines(as_json=log_format == "json")
    logging.basicConfig(handlers=[_own_handler], level=logging.WARNING, force=True)
    log.setLevel(level.upper())


class _Lines(logging.Handler):
    """Writes to standard error."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        try:
            trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else None
            self.write(record.levelname, record.getMessage(), {}, trace)
        except Exception:
            self.handleError(record)

    def write(self, level: str, message: str, fields: Mapping[str, object], trace: str | None = None) -> None:
        second, nanoseconds = divmod(time.time_ns(), 10**9)
        now = f"{_date_and_time(second)}.{nanoseconds // 10**6:03}+00:00"
        if identity := request_id.get():
            fields = {**fields, "request_id": identity}
        if self._as_json:
            entry = {"time": now, "level": level.lower(), "message": message, **fields}
            line = json.dumps(entry | {"traceback": trace} if trace else entry)
        else:
            pairs = [f"{name}={value if type(value) is int else _as_text(value)}" for name, value in fields.items()]
            line = printable(" ".join([now, level, message, *pairs])) + (f"\n{trace}" if trace else "")
        with contextlib.suppress(Exception):  # a log that is closed or full fails no request
            sys.stderr.write(line + "\n")


def _as_text(value: object) -> str:
    """In quotes where it could pass for another field, as a client's name for a model might."""
    if type(value) is str and value.isidentifier():  # as most are
        return value
    if isinstance(value, dict):
        value = [f"{name}:{count}" for name, count in value.items()]
    text = ",".join(value) if isinstance(value, list) else str(value)
    return text if _ONE_WORD.fullmatch(text) else json.dumps(text, ensure_ascii=False)


@lru_cache(maxsize=1)
def _date_and_time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
