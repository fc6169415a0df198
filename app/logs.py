"""Log lines, as text or JSON. They hold no prompt, reply or key."""

import json
import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime

log = logging.getLogger("thinkproxy")
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_ONE_WORD = re.compile(r'[^\s"=]+')


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would act on."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _as_text(value: object) -> str:
    """In quotes where it could pass for another field, as a client's name for a model might."""
    if type(value) is int:
        return str(value)
    text = ",".join(value) if isinstance(value, list) else str(value)
    return text if _ONE_WORD.fullmatch(text) else json.dumps(text, ensure_ascii=False)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {**getattr(record, "fields", {}), "request_id": request_id.get()}
        fields = {name: value for name, value in fields.items() if value is not None and value != []}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(entry | fields | ({"traceback": trace} if trace else {}))
        pairs = [f"{name}={_as_text(value)}" for name, value in fields.items()]
        line = " ".join([time, record.levelname, record.getMessage(), *pairs])
        return printable(line) + (f"\n{trace}" if trace else "")


def configure_logging(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(level.upper())
