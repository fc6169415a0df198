"""Reading server-sent events."""

import random

from thinkproxy.app.transport.sse import EventReader

PARTS = [b"data: ", b"\n\ndata: ", b"\n\ndata: ", b"\n", b"\r", b"x", b"x", b" ", b":"]


def test_a_burst_gives_the_same_events_as_its_bytes_one_by_one():
    seeded = random.Random(1)
    for _ in range(2000):
        burst, reader = b"data: %b\n\n" % b"".join(seeded.choices(PARTS, k=seeded.randrange(6))), EventReader()
        assert EventReader().feed(burst) == [event for byte in burst for event in reader.feed(bytes([byte]))]
