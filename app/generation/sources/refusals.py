"""Tell a refusal of what the proxy has added from one of what the client has sent."""

import hashlib
import re

from ....templates.chat import type_of
from ....templates.request import ChatRequest
from ...errors import ApiError
from ...jsonio import dumps
from ...transport.lookups import CHAT
from .request import Job, UpstreamRequest

_ABOUT_THE_MESSAGES = re.compile("context|too long|image|audio|video|vision|modal|only supports text", re.I)
_REFUSED, _NO_ROUTE = (400, 422), (403, 404, 405, 501)


def kind_of_request(job: Job) -> str:
    """The same for requests that use the same features. One grammar's refusal says nothing of another."""
    names = sorted(key for key, value in job.body.items() if value)
    features = [*names, type_of(job.body.get("response_format")), str(hash(job.plan.binding))]
    return hashlib.sha256(dumps(features)).hexdigest()[:16]


def may_be_our_doing(refusal: ApiError, request: UpstreamRequest, body: ChatRequest) -> bool:
    """Whether the server may have refused `request` for what it has beyond `body`."""
    if refusal.cause != "upstream_error":
        return False
    if request.route != CHAT and refusal.status in _NO_ROUTE:
        return True
    added = {key for key, value in request.body.items() if value is not body.get(key)}
    if refusal.status not in _REFUSED or not added:
        return False
    words = set(re.findall(r"\w+", refusal.message))
    if not words.isdisjoint(added - {"prompt"}):
        return True
    return words.isdisjoint(body.keys() - {"model", "messages"}) and not _ABOUT_THE_MESSAGES.search(refusal.message)
