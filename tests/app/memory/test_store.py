"""Sealing, and the stores."""

import asyncio
import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CALL, TEMPLATE, command, eventually, http, proxy_process
from support.responses_api import ROUTE, said
from support.rigs import valkey
from support.tool_loops import ASKED, THOUGHT, send, thoughts_sent, turn
from thinkproxy.app.memory import local_store, redis_store
from thinkproxy.app.memory.local_store import LocalStore
from thinkproxy.app.memory.locker import Locker
from thinkproxy.app.memory.responses import StoredResponses
from thinkproxy.app.memory.sealing import Sealer
from thinkproxy.app.memory.store import Holder, Shelf, StoreDown
from thinkproxy.app.memory.thought_names import PastCall
from thinkproxy.app.memory.thoughts import Thoughts

SEALER = Sealer("a secret")
ANN, BOB = Holder("ann", "ann/", "ann//"), Holder("bob", "bob/", "bob//")
LEDGER = "thinkproxy:1:ledger:"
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
    assert Locker(None, SEALER, []).open_thought(token) is None


def test_the_owner_is_the_keys_wherever_they_stand():
    token = Locker(None, SEALER, [(b"x-api-key", b"one")]).seal_thought("Hm \ud83d")
    owners = [(b"authorization", b"bearer one")], [(b"api-key", b"one")], [(b"x-api-key", b"two")], []
    assert [Locker(None, SEALER, owner).open_thought(token) for owner in owners] == ["Hm \ud83d"] * 2 + [None] * 2


def held(store, keys):
    return [key for key, value in zip(keys, run(store.get(list(keys))), strict=True) if value]


def test_a_full_store_drops_the_least_recently_used():
    store, value = LocalStore(size=25_000, ttl=60), bytes(10_000)
    run(store.put({"a": value, "b": value}, ANN))
    run(store.get(["a"]))
    assert run(store.put({"c": value}, ANN))
    assert held(store, "abc") == ["a", "c"]


flooders = pytest.mark.parametrize(
    "flooder",
    [
        lambda _: BOB,
        lambda number: Holder("bob", f"bob/{number}", f"bob/{number}/"),
        lambda _: Holder("ann", "ann/child", "ann/child/"),
        lambda _: Holder("ann", "ann/", "ann//responses"),
    ],
    ids=["another key", "a key with many end users", "another end user", "another shelf"],
)


@flooders
@pytest.mark.parametrize("size", [1_000, 50_000])
def test_whoever_holds_most_gives_way(flooder, size):
    store = LocalStore(size=100_000, ttl=60)
    run(store.put({"mine": bytes(20_000)}, ANN))
    assert all(run(store.put({str(number): bytes(size - number)}, flooder(number))) for number in range(80))
    assert held(store, ["mine", "0", "79"]) == ["mine", "79"]


@pytest.mark.parametrize("size", [70_000, 200_000])
def test_a_write_beyond_its_callers_share_is_refused_whole_and_costs_nobody_anything(caplog, size):
    store = LocalStore(size=100_000, ttl=60)
    run(store.put({"a": bytes(40_000)}, ANN))
    run(store.put({"b": b"1"}, BOB))
    assert not run(store.put({"c": b"1", "d": bytes(size)}, BOB))
    assert (held(store, "abcd"), "are not stored" in caplog.text) == (["a", "b"], True)


def test_a_store_full_of_small_holders_takes_a_newcomer():
    store = LocalStore(size=50_000, ttl=60)
    for name in map(str, range(100)):
        run(store.put({name: b"1"}, Holder(name, name + "/", name + "//")))
    assert run(store.put({"new": bytes(2_000)}, ANN))


def test_an_entry_expires_unless_it_is_used(monkeypatch):
    clock = type("Clock", (), {"monotonic": lambda: clock.now, "now": 0})
    monkeypatch.setattr(local_store, "time", clock)
    store = LocalStore(size=50_000, ttl=10)
    run(store.put({"used": b"1", "idle": b"2"}, ANN))
    clock.now = 6
    run(store.get(["used"]))
    clock.now = 12
    assert run(store.get(["used", "idle"])) == [b"1", None]


def test_a_file_that_cannot_be_opened_is_a_store_that_is_down(tmp_path):
    store = LocalStore(50_000, 60, str(tmp_path / "missing/store"))
    with pytest.raises(StoreDown):
        run(store.get(["a"]))
    (tmp_path / "missing").mkdir()
    assert run(store.put({"a": b"1"}, ANN))


class Counting(LocalStore):
    reads = written = 0

    async def get(self, keys):
        self.reads += 1
        return await super().get(keys)

    async def put(self, entries, holder):
        self.written += sum(map(len, entries.values()))
        return await super().put(entries, holder)


def test_a_long_loop_holds_each_thought_once_and_takes_one_round_trip():
    locker, messages = Locker(counting := Counting(1 << 20, 60), SEALER, []), [ASKED]
    thoughts = [f"{number:5000}" for number in range(50)]
    for thought in thoughts:
        run(
            Thoughts(locker, "m", {"messages": messages}).keep(
                [PastCall("call_0", "weather", '{"city": "Oslo"}')], thought
            )
        )
        messages = messages + turn()
    restored = run(Thoughts(locker, "m", {"messages": messages}).restored(None))
    assert [message["reasoning_content"] for message in restored[1::2]] == thoughts
    assert (run(Thoughts(locker, "m", {"messages": restored}).restored(None)), counting.reads) == (None, 1)
    assert counting.written < 50 * 5000 * 1.1


def test_a_chain_takes_linear_room_and_few_round_trips():
    stored = StoredResponses(Locker(counting := Counting(1 << 24, 60), SEALER, []))
    ids = [f"resp_{number:024}" for number in range(255)]

    async def converse():
        for depth, name in enumerate(ids):
            await stored.save({"id": name, "output": [{"id": f"out {depth}"}]}, [{"id": f"in {depth}"}], ids[:depth])
        return await stored.chain(ids[-1])

    chain = run(converse())
    assert chain.ids == ids
    assert [item["id"] for item in chain.items] == [f"{way} {n}" for n in range(255) for way in ("in", "out")]
    assert (counting.reads < 10, counting.written < 255 * 500) == (True, True)


def test_replicas_share_a_valkey_that_learns_nothing(start, upstream, shared):
    one, two = (
        start(store=shared.url + option, secret="ours", store_ttl=500) for option in ("", "?decode_responses=true")
    )
    send(one, [ASKED])
    reply = one.post(ROUTE, input="Weather?").json()
    for name in (names := shared.client.keys()):
        assert name.startswith(b"thinkproxy:1:")
        assert b"Look" not in shared.client.dump(name)
        assert 0 < shared.client.ttl(name) <= 500
        shared.client.expire(name, 100)
    send(two, [ASKED, *turn()])
    assert thoughts_sent(upstream) == [THOUGHT]
    assert max(map(shared.client.ttl, names)) > 100
    address = f"/v1/responses/{reply['id']}"
    assert http.get(two.url + address).json() == reply
    assert http.get(start(store=shared.url, secret="theirs").url + address).status_code == 404
    assert (http.delete(two.url + address).status_code, http.get(one.url + address).status_code) == (200, 404)


@pytest.fixture
def small_valkey(shared):
    """Gives a way to use a store that has room for about 2 MB, as a function of an operation and its arguments."""
    shared.client.config_set("maxmemory", 5_000_000, "maxmemory-policy", "allkeys-lru")
    with asyncio.Runner() as runner:
        store = redis_store.RedisStore(shared.url, 60)
        yield lambda operation, *arguments: runner.run(getattr(store, operation)(*arguments))
        runner.run(store.close())


@flooders
def test_in_valkey_too_whoever_holds_most_gives_way(shared, small_valkey, flooder):
    small_valkey("put", {"mine": bytes(20_000)}, ANN)
    for number in range(120):
        assert small_valkey("put", {str(number): bytes(50_000 - number)}, flooder(number))
    assert not small_valkey("put", {"large": bytes(200_000)}, BOB)
    assert list(map(bool, small_valkey("get", ["mine", "0", "119", "large"]))) == [True, False, True, False]
    assert shared.client.info()["evicted_keys"] == 0


def test_valkeys_ledger_forgets_what_is_gone(shared, small_valkey):
    for name in "deleted", "expired", "kept", "kept":
        small_valkey("put", {name: bytes(500)}, Holder(name, f"{name}/", f"{name}//"))
    small_valkey("delete", ["deleted"])
    shared.client.zadd(f"{LEDGER}expiry", {"expired": 1})
    small_valkey("put", {"new": bytes(500)}, ANN)
    assert shared.client.zrange(f"{LEDGER}all", 0, -1, withscores=True) == [(b"ann", 1500), (b"kept", 1500)]
    assert shared.client.hget(f"{LEDGER}records", "total") == b"3000"


@pytest.mark.parametrize("part", ["records", "expiry", "all", *BOB])
def test_valkey_goes_on_when_it_has_evicted_part_of_the_ledger(shared, small_valkey, part):
    for number in range(100):
        assert small_valkey("put", {str(number): bytes(50_000)}, BOB)
        if number == 10:
            assert shared.client.delete(LEDGER + part)
    assert all(small_valkey("get", ["97", "98", "99"]))


def test_a_store_that_hangs_is_waited_for_once_and_then_found_again(shared, monkeypatch):
    async def use():
        cache = redis_store.RedisStore(shared.url, 60)
        await cache.put({"a": b"1"}, ANN)
        shared.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch, pytest.raises(StoreDown):
            patch.setattr(redis_store, "_TIMEOUT_SECONDS", 0.1)
            await cache.get(["a"])
        with pytest.raises(StoreDown):
            cache.get(["a"]).send(None)  # it raises before it has awaited anything
        shared.send_signal(signal.SIGCONT)
        await asyncio.wait_for(cache._probing, 60)
        found = await cache.get(["a", "b"])
        await cache.close()
        return found

    assert run(use()) == [b"1", None]


def test_a_store_is_not_blamed_for_a_worker_that_is_held_up():
    async def wait():
        loop = asyncio.get_running_loop()
        reply, steps = loop.create_future(), itertools.count()

        def hold_up():
            time.sleep(0.2)
            reply.set_result(None) if next(steps) == 2 else loop.call_soon(hold_up)

        loop.call_soon(hold_up)
        await redis_store._wait_idly(reply, 0.25)
        return reply.done()

    assert run(wait())


def test_a_store_that_is_down_fails_only_what_names_a_stored_id(upstream, shared):
    with proxy_process(upstream.url, "--template", TEMPLATE, "--store", shared.url, "--secret", "hush-hush") as client:
        first = client.post(ROUTE, input="Hi").json()
        shared.kill()
        send(client, [ASKED, *turn()])
        assert client.post(ROUTE, input="Hi").json()["store"] is False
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
        shared.client.set("another program's", bytes(5_000_000))
        shared.client.config_set("maxmemory", 5_000_000)
        for turns in 1, 2:
            send(client, [ASKED, *turn() * turns])
        assert thoughts_sent(upstream) == [THOUGHT, None]
        assert client.post(ROUTE, input="Hi").json()["store"] is False
        assert [http.request(method, address).status_code for method in ("GET", "DELETE", "GET")] == [200, 200, 404]
        assert client.process.log().count("the store is full") == 1


def test_a_chain_outlasts_a_store_that_is_too_small_for_all_its_responses(start, upstream):
    upstream.script, client, ids = "Hm.</think>Go on.", start(store_size=300_000), [None]
    for number in range(60):
        reply = client.post(ROUTE, input=str(number), instructions="Be brief. " * 500, previous_response_id=ids[-1])
        ids.append(reply.json()["id"])
    assert said(upstream)[1::2] == list(map(str, range(60)))
    assert http.get(f"{client.url}{ROUTE}/{ids[1]}").status_code == 404


def test_a_response_is_deleted_also_when_only_its_chain_still_holds_it():
    stored = StoredResponses(locker := Locker(LocalStore(1 << 20, 60), SEALER, []))
    run(stored.save({"id": "first", "output": [{"id": "said"}]}, [ASKED], []))
    run(stored.save({"id": "second", "output": []}, [ASKED], ["first"]))
    run(locker.delete(Shelf.RESPONSES, ["response first"]))
    assert run(stored.chain("second"))
    assert run(stored.delete("first"))
    assert (run(stored.chain("second")), run(stored.items(["said"]))) == (None, {})


def test_workers_share_a_sealed_store_and_a_secret_also_after_a_reload(upstream, tmp_path):
    with proxy_process(upstream.url, "--template", TEMPLATE, "--workers", "2", env={"TMPDIR": str(tmp_path)}) as client:
        item = client.post(ROUTE, input="Hi", include=["reasoning.encrypted_content"]).json()["output"][0]
        sealed = {"type": "reasoning", "encrypted_content": item["encrypted_content"]}

        def is_opened():
            client.post(ROUTE, input=[ASKED, sealed, ASKED])
            return thoughts_sent(upstream) == [THOUGHT]

        assert all(is_opened() for _ in range(20))
        client.process.send_signal(signal.SIGHUP)
        eventually(lambda: client.process.log().count("INFO reloaded") == 2)
        assert all(is_opened() for _ in range(20))

        def follow_up(text):
            first = client.post(ROUTE, input=text).json()
            return client.post(ROUTE, input="More", previous_response_id=first["id"]).status_code

        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(follow_up, ["A private note."] * 30)) == {200}
        [file] = tmp_path.glob("*/store.sqlite")
        assert b"private" not in file.read_bytes()
    assert not file.parent.exists()


@pytest.mark.parametrize("url", ["redis:/hush", "redis://:hush", "redis://127.0.0.1?hush=1"])
def test_a_bad_store_is_named_without_its_password(url):
    result = command("serve", "--upstream", "http://127.0.0.1:1", "--store", url)
    assert (result.returncode, "--store" in result.stderr, "hush" in result.stderr) == (2, True, False)
