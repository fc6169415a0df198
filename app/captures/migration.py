"""Bring a capture of an earlier version to today's."""

import codecs
from collections import defaultdict
from collections.abc import Callable, Iterator

from ...parsers.filters import StopFilter
from ...templates.request import ChatRequest
from ..adapters import KINDS, fields
from ..adapters.constraints import constraint_of
from ..jsonio import Json, dig, dumps, loads
from ..transport.lookups import CHAT
from ..transport.sse import EventReader
from .replay import Replay

#: Gives a choice's new delta or message, from the choice and its old one.
_Rewrite = Callable[[Json, Json], Json]


def from_version_1(capture: Json) -> Json:
    """Version 1 had the planner's and the adapter's own values in place of `handling` and each trip's `reading`."""
    if "plan" not in capture:
        return capture
    plan, body = capture["plan"], capture["plan"]["body"]
    handling = plan | {
        "dialect": dig(capture, "facts", "profile", "dialect"),
        "keeps_stop_string": fields.keeps_stop_string(body),
        "min_tokens": body["min_tokens"] if type(body.get("min_tokens")) is int else 0,
        "max_tokens": fields.max_tokens_of(body),
    }
    trips = [_trip(trip, capture) for trip in capture.get("trips", [])]
    spelling = dict.fromkeys(_final_tokens(trips), "") | capture.get("spelling", {})
    capture = capture | {"handling": handling, "chat_request": body, "spelling": spelling}
    migrated = capture | {"trips": [_with_todays_source(trip, capture) for trip in trips]}
    if _took_servers_calls(migrated):
        migrated["trips"] = [_with_todays_source(trip, capture, by_fields=True) for trip in trips]
    return migrated


def _trip(trip: Json, capture: Json) -> Json:
    request, traits = trip["request"], KINDS[capture["server"]].traits
    body, old = request["body"], request.get("reading", {})
    route, parses = old.get("route", CHAT), bool(dig(capture, "facts", "parses"))
    is_raw = route != CHAT or body.get("reasoning_format") == "none"
    reading = old | {
        "streams": bool(body.get("stream")),
        "choices": body["n"] if type(body.get("n")) is int else 1,
        "max_tokens": fields.max_tokens_of(body),
        "prefill": request.get("prefill"),
        "grammar": constraint_of(body) or ("json" if fields.forces_call(body) else None),
        "grammar_waits": parses and not is_raw,
        "has_format": constraint_of(body) is not None,
        "split": old.get("habits", {}),
        "stop_strings": list(filter(None, fields.stop_strings(body))),
        "stop_tokens": body.get("stop_token_ids") or [],
        "stop_key": traits.stop_key,
        "counts_key": (traits.running_counts or "usage") if request.get("metered") else None,
        "shows_counts": not request.get("meter_keys"),
        "usage_per_choice": traits.usage_per_choice,
    }
    return trip | {"route": route, "body": body, "reading": reading}


def _with_todays_source(trip: Json, capture: Json, *, by_fields: bool = False) -> Json:
    """Where version 1 had a way to the model's text that is gone, the reply is rewritten to hold that text."""
    body, source = trip["body"], trip["reading"].get("source", "fields")
    was_split = bool(dig(capture, "facts", "parses")) and body.get("separate_reasoning") is not False
    if source == "completion":
        return trip
    if source == "fields":
        return _from_fields(trip, capture, was_split=was_split and body.get("reasoning_format") != "none")
    if by_fields or not _has_exact_text(trip, capture):
        return _read_as(trip, source="fields", split={"splits_open": was_split})
    if source == "token ids":
        return _read_as(trip, source="tokens")
    return _read_as(_rewritten(trip, _logprobs_speller(body)), source="raw")


def _from_fields(trip: Json, capture: Json, *, was_split: bool) -> Json:
    body, reading = trip["body"], trip["reading"]
    was_continued_whole = trip.get("whole") and reading["prefill"]
    if was_continued_whole and KINDS[capture["server"]].traits.repeats_prefill:
        trip = _rewritten(trip, _without(body["messages"][-1]))
    # A count of tokens told it that the server's "reasoning" had never been closed.
    if reading["split"].get("splits_open") and _was_repaired(capture, "unclosed_thought"):
        return _read_as(_rewritten(trip, _thought_as_text), split={})
    return trip if was_split or fields.offers_tools(body) else _read_as(trip, source="raw")


def _read_as(trip: Json, **reading: object) -> Json:
    return trip | {"reading": trip["reading"] | reading}


def _was_repaired(capture: Json, kind: str) -> bool:
    return kind in (dig(capture, "summary", "repairs") or ())


def _took_servers_calls(capture: Json) -> bool:
    """It did that where it could read none in the text."""
    made_calls = any(choice.get("tool_calls") for choice in capture.get("delivered", []))
    if not made_calls or _was_repaired(capture, "read_call"):
        return False
    return not any(trace.outcome.calls for trace in Replay(capture).traces.values())


def _has_exact_text(trip: Json, capture: Json) -> bool:
    """Without it, the server's fields had to do."""
    for entry in _entries(trip):
        if tokens := entry.get("token_ids"):
            return str(tokens[0]) in capture.get("spelling", {})
        if dig(entry, "logprobs", "content") and trip["reading"]["source"] == "logprobs":
            return True
    return False


def _final_tokens(trips: list[Json]) -> Iterator[str]:
    """It never looked up the token that ends a turn."""
    for entry in (entry for trip in trips for entry in _entries(trip)):
        if entry.get("finish_reason") and (tokens := entry.get("token_ids")):
            yield str(tokens[-1])


def _logprobs_speller(body: ChatRequest) -> _Rewrite:
    stops, keeps_stop = list(filter(None, fields.stop_strings(body))), fields.keeps_stop_string(body)
    decoders = defaultdict[object, codecs.IncrementalDecoder](lambda: codecs.getincrementaldecoder("utf-8")("replace"))
    filters = defaultdict[object, StopFilter](lambda: StopFilter(stops, keep_stop=keeps_stop))

    def spelled(entry: Json, _: Json) -> Json:
        index, tokens = entry.get("index"), dig(entry, "logprobs", "content") or ()
        text = decoders[index].decode(b"".join(map(fields.bytes_of, tokens)))
        if stops:
            text = filters[index].feed(text) + (filters[index].flush() if entry.get("finish_reason") else "")
        return {"content": text}

    return spelled


def _thought_as_text(_: Json, message: Json) -> Json:
    return {"content": (message.get("reasoning_content") or "") + (message.get("content") or "")}


def _without(prefill: Json) -> _Rewrite:
    """A whole response repeats the message that it continues, perhaps trimmed by the server's parser."""

    def new_text(text: str, sent: str) -> str:
        repeated = next(filter(text.startswith, (sent, sent.lstrip(), sent.strip())), "")
        return text.removeprefix(repeated)

    keys = ("reasoning_content", "content")
    return lambda _, message: message | {key: new_text(message.get(key) or "", prefill.get(key) or "") for key in keys}


def _rewritten(trip: Json, rewrite: _Rewrite) -> Json:
    def rewritten(payload: bytes) -> bytes:
        chunk, entries = _parsed(payload)
        for entry in entries:
            key = "delta" if "delta" in entry else "message"
            entry[key] = rewrite(entry, entry.get(key) or {})
        return dumps(chunk) if entries else payload

    frame = b"%b" if trip.get("whole") else b"data: %b\n\n"
    reply = b"".join(frame % rewritten(payload) for payload in _payloads(trip))
    streams_end = [size for size in trip.get("cuts", []) if size == 0]
    return trip | {"reply": reply.decode(errors="surrogateescape"), "cuts": [len(reply), *streams_end]}


def _entries(trip: Json) -> Iterator[Json]:
    for payload in _payloads(trip):
        yield from _parsed(payload)[1]


def _payloads(trip: Json) -> list[bytes]:
    reply, events = trip["reply"].encode(errors="surrogateescape"), EventReader()
    if trip.get("whole"):
        return [reply]
    has_ended = 0 in trip.get("cuts", [])
    return [*events.feed(reply), *(events.flush() if has_ended else ())]


def _parsed(payload: bytes) -> tuple[object, list[Json]]:
    """A chunk and its choices. What is no chunk has none, and is left for the pipeline to judge."""
    try:
        chunk = loads(payload)
    except ValueError:
        return None, []
    entries = dig(chunk, "choices")
    return chunk, [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
