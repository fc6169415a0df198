"""Send ordinary requests to a server directly and through the proxy, and name what the proxy has made worse.

`matrix` makes the requests, `replies` reads what comes back, and `harms` compares. Each real server's test file
runs this on the server that it has started anyway. TEST_SEED picks other combinations.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor

from support import CHAT, http

from .harms import harms
from .matrix import SCRIPTS, cases
from .replies import read

__all__ = ["SCRIPTS", "compare"]

_COMBINATIONS = 150


def compare(server_url, proxy_url, server, cue=lambda script: {}, *, parses):
    """`server` names the kind. `cue(text)` gives the fields that make its model say `text`, if it needs any."""

    def run(case):
        body = case.body | cue(SCRIPTS[case.script])
        direct = read(http.post(server_url + CHAT, json=body))
        if direct.error:
            return None
        found = list(harms(case, direct, read(http.post(proxy_url + CHAT, json=body))))
        return [f"{'; '.join(found)}\n    {json.dumps(body)}"] if found else []

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, cases(server, int(os.environ.get("TEST_SEED", 0)), _COMBINATIONS, parses)))
    served = [result for result in results if result is not None]
    assert len(served) > len(results) / 2, "the server itself refuses most requests, so little was compared"
    failures = [failure for result in served for failure in result]
    assert not failures, f"{len(failures)} of {len(served)} requests came out worse:\n" + "\n".join(failures)
