"""Bring a capture of an earlier version to today's."""

import codecs
from collections import defaultdict
from collections.abc import Callable

from ...parsers.filters import StopFilter
from ..adapters import KINDS, fields
from ..adapters.constraints import constraint_of
from ..jsonio import Json, dig, dumps, loads
from ..transport.lookups import CHAT
from ..transport.sse import DONE, EventReader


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
    return capture | {"handling": handling, "chat_request": body, "trips": trips}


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
    return _with_todays_source(trip | {"route": route, "body": body, "reading": reading}, capture)


def _with_todays_source(trip: Json, capture: Json) -> Json:
    """Where version 1 had a way to the model's text that is gone, the reply is rewritten to hold that text."""
    reading, body = trip["reading"], trip["body"]
    source = reading.get("source", "fields")
    knows_syntax = dig(capture, "plan", "calls", "is_learned") and not fields.forces_call(body)
    if source in ("token ids", "logprobs") and fields.offers_tools(body) and not knows_syntax:
        was_split = bool(dig(capture, "facts", "parses")) and body.get("separate_reasoning") is not False
        return trip | {"reading": reading | {"source": "fields", "split": {"splits_open": was_split}}}
    if source == "token ids":
        return trip | {"reading": reading | {"source": "tokens"}}
    if source == "logprobs":
        return _rewritten(trip, _logprobs_speller(body))
    # It told a thought that was never closed by its count of tokens.
    if reading["split"].get("splits_open") and "unclosed_thought" in (dig(capture, "summary", "repairs") or ()):
        return _rewritten(trip, lambda _, message: message.get("reasoning_content") or "")
    return trip


def _logprobs_speller(body: Json) -> Callable[[Json, Json], str]:
    stops, keeps_stop = list(filter(None, fields.stop_strings(body))), fields.keeps_stop_string(body)
    decoders = defaultdict[object, codecs.IncrementalDecoder](lambda: codecs.getincrementaldecoder("utf-8")("replace"))
    filters = defaultdict[object, StopFilter](lambda: StopFilter(stops, keep_stop=keeps_stop))

    def text_of(entry: Json, _: Json) -> str:
        index, tokens = entry.get("index"), dig(entry, "logprobs", "content") or ()
        text = decoders[index].decode(b"".join(map(fields.bytes_of, tokens)))
        if not stops:
            return text
        return filters[index].feed(text) + (filters[index].flush() if entry.get("finish_reason") else "")

    return text_of


def _rewritten(trip: Json, text_of: Callable[[Json, Json], str]) -> Json:
    def rewrite(payload: bytes) -> bytes:
        if payload == DONE or not isinstance(chunk := loads(payload), dict):
            return payload
        for entry in chunk.get("choices") or ():
            key = "delta" if "delta" in entry else "message"
            entry[key] = {"content": text_of(entry, entry.get(key) or {})}
        return dumps(chunk)

    if trip.get("status", 200) != 200 or not (reply := trip["reply"].encode(errors="surrogateescape")):
        return trip | {"reading": trip["reading"] | {"source": "raw"}}
    if trip.get("whole"):
        reply = rewrite(reply)
    else:
        reply = b"".join(b"data: %b\n\n" % rewrite(payload) for payload in EventReader().feed(reply))
    ended = [size for size in trip.get("cuts", []) if size == 0]
    reading = trip["reading"] | {"source": "raw", "split": {}}
    return trip | {"reading": reading, "reply": reply.decode(), "cuts": [len(reply), *ended]}
