"""Server-sent events, split on bytes: splitting text would also break lines at U+2028."""

from typing import Any

from ..errors import broken_reply
from ..jsonio import dumps

MAX_EVENT = 64 << 20
DONE = b"[DONE]"


class EventReader:
    """Gives each event's data."""

    def __init__(self, limit: int = MAX_EVENT) -> None:
        self._limit = limit
        self._line = bytearray()  # begun, and not yet ended
        self._data: list[bytes] = []
        self._size = 0
        self._after_return = False
        #: The last event has ended, and no other has begun.
        self.is_between_events = True

    def feed(self, data: bytes) -> list[bytes]:
        # A read may begin and end in the middle of an event. Those between are whole.
        head, blank, rest = (b"", b"", data) if self.is_between_events else data.partition(b"\n\n")
        middle, _, tail = rest.rpartition(b"\n\n")
        if plain := _plain_events(middle):
            events = self._by_line(head + blank) + plain + self._by_line(tail) if blank or tail else plain
        else:
            events = self._by_line(data)
        if not events and self._size + len(self._line) > self._limit:
            raise broken_reply(f"sent an event of more than {self._limit} bytes")
        return events

    def flush(self) -> list[bytes]:
        """The last event, where the stream ended without the blank line after it."""
        return self.feed(b"\n\n\n")

    def _by_line(self, data: bytes) -> list[bytes]:
        if self._after_return and data:
            data, self._after_return = data.removeprefix(b"\n"), False
        if not data:
            return []
        lines = data.splitlines() if b"\n" in data or b"\r" in data else [data]
        unfinished = b"" if data[-1] in b"\r\n" else lines.pop()
        self._after_return = data[-1] == 13
        if self._line and lines:
            lines[0], self._line = bytes(self._line + lines[0]), bytearray()
        self._line += unfinished
        events = []
        for line in lines:
            if not line:
                if self._data:
                    events.append(b"\n".join(self._data))
                    self._data, self._size = [], 0
            elif line.startswith(b"data: "):
                self._data.append(line[6:])
                self._size += len(line)
            else:
                self._rare_line(line)
        self.is_between_events = not (self._line or self._data or self._after_return)
        return events

    def _rare_line(self, line: bytes) -> None:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if name == b"error":  # older llama-server builds
            name, value = b"data", b'{"error":%s}' % value
        if name == b"data":
            self._data.append(value.removeprefix(b" "))
            self._size += len(line)


def _plain_events(data: bytes) -> list[bytes] | None:
    """The data of whole events that are one line each, as in nearly all reads. That is quicker than line by line."""
    if not data.startswith(b"data: ") or b"\r" in data:
        return None
    events = data[6:].split(b"\n\ndata: ")
    return None if b"\n" in b"".join(events) else events


def event(data: Any) -> bytes:
    return b"data: %b\n\n" % dumps(data)


def named_event(data: dict[str, Any]) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), dumps(data))
