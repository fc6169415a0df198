"""The dashboard's and the alerts' queries, in a real Prometheus that scrapes the demo and a proxy in trouble."""

import json
import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ROOT, TEMPLATE, THINKPROXY, TOOLS, Client, eventually, free_port, http, process, proxy, real_server
from support.rigs import standin
from thinkproxy.app.commands.scripted import LAGUNA, SMOLLM

DASHBOARD = json.loads((ROOT / "deploy/dashboard.json").read_text())
OTHER_TOOLS = json.loads(json.dumps(TOOLS).replace("city", "town"))
TRAFFIC = [
    {"model": LAGUNA.id, "stream": True},
    {"model": LAGUNA.id, "max_tokens": 3},
    {"model": SMOLLM.id, "tools": OTHER_TOOLS},
    {"model": "missing"},
]


class Prometheus:
    def __init__(self, url):
        self._url = url

    def get(self, route, **params):
        reply = http.get(f"{self._url}/api/v1/{route}", params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def values(self, query):
        values = [float(series["value"][1]) for series in self.get("query", query=query)["result"]]
        return [value for value in values if math.isfinite(value)]

    def alerts(self):
        return {rule["name"]: rule for group in self.get("rules")["groups"] for rule in group["rules"]}


@pytest.fixture(scope="module")
def failing():
    """A proxy whose model `m` breaks off each stream."""
    with standin.serve() as upstream, proxy(upstream.url, template=TEMPLATE) as client:
        upstream.script = standin.Script("Hm, well", drop_after=1)
        yield client


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, failing):
    program, folder = real_server("prometheus/bin/prometheus"), tmp_path_factory.mktemp("prometheus")
    demo, address = f"127.0.0.1:{(port := free_port())}", f"127.0.0.1:{free_port()}"
    targets = [demo, failing.url.removeprefix("http://")]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "deploy/alerts.yaml")],
        "scrape_configs": [
            {"job_name": "demo", "metrics_path": "/thinkproxy/metrics", "static_configs": [{"targets": targets}]}
        ],
    }
    (file := folder / "prometheus.yml").write_text(json.dumps(config))
    flags = [f"--config.file={file}", f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]
    client, prometheus = Client(f"http://{demo}"), Prometheus(f"http://{address}")

    def send(times):
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(lambda fields: client.post(**fields), TRAFFIC * times))
            list(pool.map(lambda _: failing.post(stream=True), range(times)))
        ended = client.metric("requests_total") + failing.metric("requests_total")
        eventually(lambda: prometheus.values(f"sum(thinkproxy_requests_total) >= {ended}"))

    with (
        process([program, *flags], f"http://{address}/-/ready"),
        process([*THINKPROXY, "demo", "--port", str(port)], f"{client.url}/thinkproxy/"),
    ):
        send(1)  # a rate needs a series to be there before it rises
        send(24)
        yield prometheus


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_a_panel_has_data(prometheus, panel):
    for target in panel["targets"]:
        assert prometheus.values(target["expr"].replace("$__rate_interval", "5m").replace("$model", ".*"))


def test_a_model_that_never_runs_out_of_tokens_shows_zero(prometheus):
    [panel] = [panel for panel in DASHBOARD["panels"] if "run out of tokens" in panel["title"]]
    query = panel["targets"][0]["expr"].replace("$__rate_interval", "5m").replace("$model", SMOLLM.id)
    assert prometheus.values(query) == [0]


def test_the_models_can_be_listed(prometheus):
    [query] = [variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["name"] == "model"]
    series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", query).groups()
    assert LAGUNA.id in prometheus.get(f"label/{label}/values", **{"match[]": series})


def test_each_alert_names_the_model_that_is_in_trouble(prometheus):
    expected = {"BrokenToolCalls": SMOLLM.id, "OutOfTokensWhileThinking": LAGUNA.id, "FailingRequests": "m"}
    eventually(lambda: all(prometheus.alerts()[name]["alerts"] for name in expected))
    for name, model in expected.items():
        [alert] = prometheus.alerts()[name]["alerts"]  # none for the clients that ask for a missing model
        assert (alert["labels"]["model"], model in alert["annotations"]["summary"]) == (model, True)


def test_the_alert_on_waits_needs_only_a_longer_wait(prometheus):
    rule = prometheus.alerts()["SlowFirstAnswer"]
    assert (rule["alerts"], len(prometheus.values(rule["query"].removesuffix("> 120")))) == ([], 1)
