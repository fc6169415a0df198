"""Log lines, as text or JSON. They hold no prompt, reply or key."""

import json
import logging
import re
import time
from contextvars import ContextVar
from functools import lru_cache

log = logging.getLogger("thinkproxy")
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ONE_WORD = re.compile(r'[^\s"=]+')


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would act on."""
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _as_text(value: object) -> str:
    """In quotes where it could pass for another field, as a client's name for a model might."""
    text = ",".join(value) if isinstance(value, list) else str(value)
    return text if text.isalnum() or _ONE_WORD.fullmatch(text) else json.dumps(text, ensure_ascii=False)


@lru_cache(maxsize=1)
def _date_and_time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        now = f"{_date_and_time(int(record.created))}.{int(record.msecs):03}+00:00"
        given = (*getattr(record, "fields", {}).items(), ("request_id", request_id.get()))
        fields = [(name, value) for name, value in given if value is not None and value != []]
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            entry = {"time": now, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(entry | dict(fields) | ({"traceback": trace} if trace else {}))
        pairs = [f"{name}={value if type(value) is int else _as_text(value)}" for name, value in fields]
        line = " ".join([now, record.levelname, record.getMessage(), *pairs])
        return printable(line) + (f"\n{trace}" if trace else "")


def configure_logging(log_format: str, level: str) -> None:
    # No line shows its thread, process or place in the source, and finding them out is much of a line's cost.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(level.upper())
