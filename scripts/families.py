"""Print the table in docs/reference/families.md from a folder of templates: `python scripts/families.py FOLDER`."""

import asyncio
import sys
from pathlib import Path

from thinkproxy.app.commands.inspect import describe, in_words
from thinkproxy.templates import sources
from thinkproxy.templates.renderer import Renderer


def code(text: str | None) -> str:
    return "`" + text.replace("|", "\\|") + "`" if text else ""


def calls_of(syntax: dict[str, str] | None) -> str:
    if syntax is None:
        return "none found"
    opening = " ".join((syntax.get("section_start", "") + syntax.get("call_start", "")).split())
    return f"{syntax['shape']} {code(opening)}".strip()


async def main(folder: Path) -> None:
    print("| Template | Markers | Found by | Default, on, off | Switched off by | Past reasoning | Calls | Found by |")
    print("|---" * 8 + "|")
    for path in sorted(folder.glob("*.jinja"), key=lambda path: path.name.lower()):
        report = await describe(Renderer(sources.load(str(path))))
        cells = [
            path.stem,
            f"{code(report['start'])} {code(report['end'])}".strip() or "none found",
            report["found_by"] or "",
            ", ".join(prompt["state"] for prompt in report["prompts"][:-1]),
            code(report["switch"] and in_words(report["switch"]["off"])),
            code(report["history"]),
            calls_of(report["call_syntax"]),
            report["call_syntax_found_by"] or "",
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
