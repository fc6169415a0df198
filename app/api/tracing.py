"""What is needed of traces without OpenTelemetry's SDK: whether they are on, and a request's trace id."""

import os
import re
from typing import TYPE_CHECKING

from ..errors import SetupError
from ..logs import log

if TYPE_CHECKING:
    from .spans import Tracer

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-")
_PROTOCOL = "http/protobuf"


def trace_id_in(traceparent: bytes) -> str | None:
    found = traceparent and _TRACEPARENT.match(traceparent)
    return found[1].decode() if found else None


def open_tracer() -> "Tracer | None":
    """None unless the standard variables ask for traces. Raises SetupError."""
    exporters = _variable("TRACES_EXPORTER")
    is_wanted = "otlp" in exporters if exporters else bool(_of_exporter("ENDPOINT"))
    if not is_wanted or _variable("SDK_DISABLED") == "true":
        return None
    if (protocol := _of_exporter("PROTOCOL")) not in ("", _PROTOCOL):
        # No reason to stop: a cluster may set these variables in every pod.
        log.warning("no traces are sent, since OTEL_EXPORTER_OTLP_PROTOCOL is %s. Give %s", protocol, _PROTOCOL)
        return None
    from .spans import Tracer

    try:
        return Tracer()
    except ValueError as error:
        raise SetupError(f"an OTEL_* variable is wrong: {error}") from None


def _of_exporter(name: str) -> str:
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
