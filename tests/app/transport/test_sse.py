"""Reading server-sent events."""

import random

from thinkproxy.app.transport.sse import EventReader

PARTS = [b"data: ", b"\n\ndata: ", b"\n\ndata: ", b"\n", b"\r", b"x", b"x", b" ", b":"]


def events_of(reads):
    reader = EventReader()
    return [event for data in reads for event in reader.feed(data)], reader.flush()


def test_a_burst_gives_the_same_events_as_its_bytes_one_by_one_wherever_it_is_cut():
    seeded = random.Random(1)
    for _ in range(2000):
        burst = b"data: %b\n\n" % b"".join(seeded.choices(PARTS, k=seeded.randrange(12)))
        first, second = sorted(seeded.choices(range(len(burst) + 1), k=2))
        expected = events_of(bytes([byte]) for byte in burst)
        assert events_of([burst]) == expected
        assert events_of([burst[:first], burst[first:second], burst[second:]]) == expected
