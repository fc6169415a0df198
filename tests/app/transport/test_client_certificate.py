"""An upstream that wants to see a certificate."""

import ssl

import pytest
import trustme

from support import TEMPLATE, proxy
from support.rigs import standin
from thinkproxy.app import create_app


@pytest.fixture
def server(write):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode, ours = ssl.CERT_REQUIRED, authority.issue_cert("proxy.test")
    with standin.serve(tls=context) as server:
        server.script = "Hm.</think>Hi"
        server.files = {
            "upstream_ca": write("ca.pem", authority.cert_pem.bytes()),
            "upstream_cert": write("cert.pem", ours.cert_chain_pems[0].bytes()),
            "upstream_cert_key": write("key.pem", ours.private_key_pem.bytes()),
        }
        yield server


def test_from_the_options(server):
    with proxy(server.url, template=TEMPLATE, **server.files) as client:
        assert (client.ask(True).content, [model.id for model in client.openai.models.list()]) == ("Hi", ["m"])


def test_from_the_config_file(server, write):
    text = f'[[upstreams]]\nurl = "{server.url}"\nca = "ca.pem"\ncert = "cert.pem"\ncert_key = "key.pem"'
    with proxy("", template=TEMPLATE, config=write("c.toml", text)) as client:
        assert client.ask().content == "Hi"


def test_without_one_the_server_refuses(server):
    with proxy(server.url, wait_for="live", upstream_ca=server.files["upstream_ca"]) as client:
        assert client.post().status_code == 502


@pytest.mark.parametrize(
    ("missing", "cure"), [("upstream_cert_key", "private key"), ("upstream_cert", "needs its cert")]
)
def test_half_of_a_pair_stops_the_start(server, missing, cure):
    with pytest.raises(ValueError, match=cure):
        create_app(upstream=server.url, **server.files | {missing: None})
