"""Sealing, and the stores."""

import asyncio
import signal

import pytest
from test_responses import ROUTE, said
from test_thoughts import ASKED, THOUGHT, send, thoughts_sent, turn

from rigs import valkey
from support import CALL, TEMPLATE, command, eventually, http, proxy_process
from thinkproxy.app.memory import redis_store, store
from thinkproxy.app.memory.locker import Locker
from thinkproxy.app.memory.responses import Chain, StoredResponses
from thinkproxy.app.memory.sealing import Sealer
from thinkproxy.app.memory.store import MemoryStore, Shelf, StoreDown
from thinkproxy.app.memory.thoughts import Call, Thoughts

SEALER = Sealer("a secret")
THOUGHTS = Shelf.THOUGHTS
run = asyncio.run


@pytest.fixture(autouse=True)
def _calls(upstream):
    upstream.script = f"{THOUGHT}</think>{CALL}"


def test_no_changed_or_shortened_seal_opens():
    sealed = SEALER.seal(b"text", b"here")
    spoiled = [sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :] for at in range(len(sealed))]
    spoiled += [sealed[:at] for at in range(len(sealed))]
    assert {SEALER.open(data, b"here") for data in spoiled} == {None}
    assert (SEALER.open(sealed, b"here"), SEALER.open(sealed, b"there")) == (b"text", None)


@pytest.mark.parametrize("token", [None, 5, "", "dGhpbmtwcm94eQ==", "not base64", "é"])
def test_what_is_no_seal_is_ignored(token):
    assert Locker(None, SEALER, []).open_thought(token) == ""


def test_the_owner_is_the_keys_wherever_they_stand():
    token = Locker(None, SEALER, [(b"x-api-key", b"one")]).seal_thought("Hm \ud83d")
    owners = [(b"authorization", b"bearer one")], [(b"api-key", b"one")], [(b"x-api-key", b"two")], []
    assert [Locker(None, SEALER, owner).open_thought(token) for owner in owners] == ["Hm \ud83d"] * 2 + [""] * 2


def test_the_memory_store_drops_the_least_recently_used_of_the_same_shelf(caplog):
    cache, value = MemoryStore(size=50_000, ttl=60), bytes(10_000)
    run(cache.put(THOUGHTS, {b"a": value, b"b": value}))
    run(cache.get(THOUGHTS, [b"a"]))
    run(cache.put(THOUGHTS, {b"c": value, b"huge": value * 3}))
    run(cache.put(Shelf.RESPONSES, {bytes([key]): value for key in range(9)}))
    assert run(cache.get(THOUGHTS, [b"a", b"b", b"c", b"huge"])) == [value, None, value, None]
    assert "30000 bytes is not stored" in caplog.text


def test_an_entry_expires_unless_it_is_used(monkeypatch):
    clock = type("Clock", (), {"monotonic": lambda: clock.now, "now": 0})
    monkeypatch.setattr(store, "time", clock)
    cache = MemoryStore(size=50_000, ttl=10)
    run(cache.put(THOUGHTS, {b"used": b"1", b"idle": b"2"}))
    clock.now = 6
    run(cache.get(THOUGHTS, [b"used"]))
    clock.now = 12
    assert run(cache.get(THOUGHTS, [b"used", b"idle"])) == [b"1", None]


class Counting(MemoryStore):
    reads = written = 0

    async def get(self, shelf, keys):
        self.reads += 1
        return await super().get(shelf, keys)

    async def put(self, shelf, entries):
        self.written += sum(map(len, entries.values()))
        await super().put(shelf, entries)


def test_a_long_loop_takes_one_round_trip_and_a_complete_one_none():
    locker, messages = Locker(counting := Counting(1 << 20, 60), SEALER, []), [ASKED]
    for number in range(50):
        run(Thoughts(locker, "m", messages).keep([Call("call_0", "weather", '{"city": "Oslo"}')], str(number)))
        messages = messages + turn()
    restored = run(Thoughts(locker, "m", messages).restored(None))
    assert [message["reasoning_content"] for message in restored[1::2]] == list(map(str, range(50)))
    assert (run(Thoughts(locker, "m", restored).restored(None)), counting.reads) == (None, 1)


def test_a_chain_of_responses_holds_each_turn_a_fixed_number_of_times():
    stored, chain = StoredResponses(Locker(counting := Counting(1 << 24, 60), SEALER, [])), Chain()
    for number in range(50):
        run(stored.save({"id": f"r{number}", "output": []}, [{"content": "x" * 10_000}], chain))
        chain = run(stored.chain(f"r{number}"))
    assert (len(chain.earlier_items), counting.reads <= 2 * 50, counting.written < 3 * 50 * 10_000) == (49, True, True)


def test_replicas_share_a_valkey_that_learns_nothing(start, upstream, shared):
    one, two = (start(store=shared.url, secret="ours", store_ttl=500) for _ in range(2))
    send(one, [ASKED])
    reply = one.post(ROUTE, input="Weather?").json()
    for name in (names := shared.client.keys()):
        assert name.startswith(b"thinkproxy:1:")
        assert b"Look" not in shared.client.get(name)
        assert 0 < shared.client.ttl(name) <= 500
        shared.client.expire(name, 100)
    send(two, [ASKED, *turn()])
    assert thoughts_sent(upstream) == [THOUGHT]
    assert max(map(shared.client.ttl, names)) > 100
    address = f"/v1/responses/{reply['id']}"
    assert http.get(two.url + address).json() == reply
    assert http.get(start(store=shared.url, secret="theirs").url + address).status_code == 404
    assert (http.delete(two.url + address).status_code, http.get(one.url + address).status_code) == (200, 404)


def test_a_store_that_hangs_is_waited_for_once_and_then_found_again(shared, monkeypatch):
    async def use():
        cache = redis_store.RedisStore(shared.url, 60, SEALER)
        await cache.put(THOUGHTS, {b"a": b"1"})
        shared.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch, pytest.raises(StoreDown):
            patch.setattr(redis_store, "_TIMEOUT_SECONDS", 0.1)
            await cache.get(THOUGHTS, [b"a"])
        with pytest.raises(StoreDown):
            cache.get(THOUGHTS, [b"a"]).send(None)  # it raises before it has awaited anything
        shared.send_signal(signal.SIGCONT)
        await asyncio.wait_for(cache._probing, 60)
        found = await cache.get(THOUGHTS, [b"a", b"b"])
        await cache.close()
        return found

    assert run(use()) == [b"1", None]


def test_a_store_that_is_down_fails_only_what_names_a_stored_id(upstream, shared):
    with proxy_process(upstream.url, "--template", TEMPLATE, "--store", shared.url, "--secret", "hush-hush") as client:
        first = client.post(ROUTE, input="Hi").json()
        shared.kill()
        send(client, [ASKED, *turn()])
        assert client.post(ROUTE, input="Hi").status_code == 200
        assert client.post(ROUTE, input="Hi", previous_response_id=first["id"]).status_code == 503
        upstream.routes[ROUTE] = lambda _: (200, {"theirs": True})
        assert client.post(ROUTE, input="Hi", previous_response_id="resp_theirs").json() == {"theirs": True}
        with valkey.serve(shared.port):
            eventually(lambda: "the store is back" in client.process.log())
        log = client.process.log()
    assert (log.count("the store cannot be used"), valkey.PASSWORD in log, "hush-hush" in log) == (1, False, False)


def test_a_full_store_still_gives_and_deletes_what_it_holds(upstream, shared):
    with proxy_process(upstream.url, "--template", TEMPLATE, "--store", shared.url, "--secret", "hush") as client:
        send(client, [ASKED])
        address = f"{client.url}{ROUTE}/{client.post(ROUTE, input='Hi').json()['id']}"
        shared.client.config_set("maxmemory", 1)
        for turns in 1, 2:
            send(client, [ASKED, *turn() * turns])
        assert thoughts_sent(upstream) == [THOUGHT, None]
        assert [http.request(method, address).status_code for method in ("GET", "DELETE", "GET")] == [200, 200, 404]
        assert client.process.log().count("the store is full") == 1


def test_a_chain_outlasts_a_store_that_is_too_small_for_all_its_responses(start, upstream):
    upstream.script, client, ids = "Hm.</think>Go on.", start(store_size=200_000), [None]
    for number in range(60):
        reply = client.post(ROUTE, input=str(number), instructions="Be brief. " * 500, previous_response_id=ids[-1])
        ids.append(reply.json()["id"])
    assert said(upstream)[1::2] == list(map(str, range(60)))
    assert http.get(f"{client.url}{ROUTE}/{ids[1]}").status_code == 404


def test_a_chain_with_a_turn_missing_is_not_continued():
    stored = StoredResponses(locker := Locker(MemoryStore(1 << 20, 60), SEALER, []))
    run(stored.save({"id": "first", "output": []}, [ASKED], Chain()))
    run(stored.save({"id": "second", "output": []}, [ASKED], run(stored.chain("first"))))
    assert run(stored.chain("second"))
    run(locker.delete(Shelf.RESPONSES, ["turn first"]))
    assert run(stored.chain("second")) is None


def test_workers_share_the_secret_that_was_made_also_after_a_reload(upstream):
    with proxy_process(upstream.url, "--template", TEMPLATE, "--workers", "2") as client:
        assert "--store redis://" in client.process.log()
        item = client.post(ROUTE, input="Hi", include=["reasoning.encrypted_content"]).json()["output"][0]
        sealed = {"type": "reasoning", "encrypted_content": item["encrypted_content"]}

        def is_opened():
            client.post(ROUTE, input=[ASKED, sealed, ASKED])
            return thoughts_sent(upstream) == [THOUGHT]

        assert all(is_opened() for _ in range(20))
        client.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in client.process.log())
        assert all(is_opened() for _ in range(20))


@pytest.mark.parametrize("url", ["redis:/hush", "redis://:hush", "redis://127.0.0.1?hush=1"])
def test_a_bad_store_is_named_without_its_password(url):
    result = command("serve", "--upstream", "http://127.0.0.1:1", "--store", url)
    assert (result.returncode, "--store" in result.stderr, "hush" in result.stderr) == (2, True, False)
