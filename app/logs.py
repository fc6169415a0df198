"""Log lines, as text or JSON. They hold no prompt, reply or key."""

import json
import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime

log = logging.getLogger("thinkproxy")
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would act on."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {**getattr(record, "fields", {}), "request_id": request_id.get()}
        fields = {name: value for name, value in fields.items() if value is not None}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(entry | fields | ({"traceback": trace} if trace else {}))
        line = " ".join([time, record.levelname, record.getMessage(), *(f"{k}={v}" for k, v in fields.items())])
        return printable(line) + (f"\n{trace}" if trace else "")


def configure_logging(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(level.upper())
