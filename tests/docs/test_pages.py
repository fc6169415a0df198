"""Links lead somewhere, and all places advise the same flags."""

import re
import shlex
import tomllib

import pytest
import yaml

from support import ROOT
from thinkproxy.app.adapters import KINDS

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
README, SERVERS = (ROOT / "README.md").read_text(), (ROOT / "docs/guides/servers.md").read_text()
COMPOSE = yaml.safe_load((ROOT / "compose.yaml").read_text())
POD = next(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))["spec"]["template"]["spec"]


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_no_page_has_a_section_twice():
    for page in PAGES:
        assert len(sections := anchors_in(page)[1:]) == len(set(sections)), page.name


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors_in(target), (page.name, anchor)


def test_the_readme_leads_to_every_page():
    assert [page.name for page in (ROOT / "docs").rglob("*.md") if f"({page.relative_to(ROOT)})" not in README] == []


def test_pages_that_the_code_names_exist():
    folders = "app", "parsers", "templates", "benchmarks", "scripts", "deploy"
    files = [
        file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in (".py", ".yaml", ".js")
    ]
    named = {path for file in files for path in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def flags_in(words):
    """But for those that name the model and the address."""
    return {word for word in words if word.startswith("--")} - {"--model-path", "--host", "--port"}


def advice_for(server):
    return re.search(rf"^\| \[{server}\].*? \| (.*?) \|", README, re.M)[1]


@pytest.mark.parametrize("server", ["vLLM", "SGLang", "llama-server", "trtllm-serve"])
def test_the_guide_and_the_deployments_start_a_server_as_the_readme_advises(server):
    example = re.search(rf"## {server}\n\n```sh\n(.*?)(thinkproxy|```)", SERVERS, re.S)[1]
    commands = [shlex.split(example)]
    if service := COMPOSE["services"].get(server.lower()):
        commands.append(service["command"])
    commands += [container["args"] for container in POD["containers"] if server.lower() in container["image"]]
    for command in commands:
        assert flags_in(command) == set(re.findall("`(--.*?)`", advice_for(server)))


def test_doctor_gives_the_readmes_advice():
    advice = {kind.traits.name: kind.traits.advice for kind in KINDS.values()}
    flag, setting = re.findall("`(.*?)`", advice_for("trtllm-serve"))
    assert flag in advice["trtllm-serve"].grammars_on
    for text in advice["trtllm-serve"].grammars_on, SERVERS, COMPOSE["configs"]["trtllm-options"]["content"]:
        assert setting in text
    assert advice_for("llama-server").strip("`") in advice["llama-server"].tools_on


def test_the_release_has_one_number():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.search(r"^## (\d.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == version
    assert COMPOSE["services"]["thinkproxy"]["image"] == POD["containers"][1]["image"] == f"thinkproxy:{version}"
