"""The manual's reference and examples stay true."""

import re

from support import ROOT
from thinkproxy.app.config import load_config
from thinkproxy.app.settings import Settings, flag

PAGE = (ROOT / "docs/configuration.md").read_text()
PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def test_every_option_is_listed():
    assert set(re.findall(r"`(--[a-z-]+)[ `]", PAGE)) == set(map(flag, Settings.model_fields))


def test_the_config_example_loads(tmp_path):
    [text] = examples("toml")
    (tmp_path / "c.toml").write_text(text)
    config = load_config(tmp_path / "c.toml")
    assert (config.models["in-house"].markers.end, config.aliases["qwen:think"].sampling) == (
        "[/PLAN]",
        {"temperature": 0.6},
    )


def test_the_python_examples_run():
    names = {}
    for example in examples("python"):
        exec(example, names)
    assert callable(names["app"])


def test_no_page_has_a_section_twice():
    for page in PAGES:
        headings = re.findall(r"^##+ (.*)", page.read_text(), re.M)
        assert sorted(headings) == sorted(set(headings)), page.name


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            target = page.parent / path
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], (
                page.name,
                anchor,
            )
