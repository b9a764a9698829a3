"""Each benchmark writes its tables into a page under docs/, between comments that bear its name."""

import argparse
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def format_table(title: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Return a Markdown table, with floats to four decimal places."""

    def format_row(cells: Iterable[object]) -> str:
        return (
            "| " + " | ".join(f"{c:.4f}" if isinstance(c, float) else str(c) for c in cells) + " |"
        )

    lines = map(format_row, (header, ["---"] * len(header), *rows))
    return "\n".join([f"**{title}**\n", *lines] if title else lines)


def publish_tables(page: str, *parts: Callable[[], Iterable[str]]) -> None:
    """Run the parts that the command line names, or all. Each yields paragraphs of Markdown.

    A part is named as a noun, since its name is that of its table in the page.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=", ".join(part.__name__ for part in parts))
    requested, path = parser.parse_args().parts, DOCS / f"{page}.md"
    if unknown := set(requested) - {part.__name__ for part in parts}:
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in parts:
        if part.__name__ in requested or not requested:
            text = "\n\n".join(part())
            print(text, end="\n\n", flush=True)
            before, *_, after = re.split(f"<!-- /?{part.__name__} -->", path.read_text("utf-8"))
            marked = f"<!-- {part.__name__} -->\n{text}\n<!-- /{part.__name__} -->"
            path.write_text(before + marked + after, "utf-8")
