"""Small pieces of HTML. They take the colours of the page around them, and escape all text that they are given."""

from collections.abc import Iterable
from html import escape

BLUE, RED = "#2f7fc6", "#cc3b36"
COLOURS = BLUE, "#d9731a", "#2f9a5c", "#8f68c0"


class Html(str):
    """Text that is markup already."""


def tag(name: str, *children: object, **attributes: object) -> Html:
    """`class_` stands for class, and `aria_label` for aria-label."""
    named = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items()}
    opening = "".join(f' {key}="{escape(str(value))}"' for key, value in named.items())
    inside = "".join(child if isinstance(child, Html) else escape(str(child)) for child in children)
    return Html(f"<{name}{opening}>{inside}</{name}>")


def panel(*children: object, style: str = "") -> Html:
    """The classes keep Jupyter from reading the text between two dollar signs as a formula."""
    style = f"font-size:13px;line-height:1.5;font-variant-numeric:tabular-nums;{style}"
    return tag("div", *children, style=style, class_="daskrec tex2jax_ignore mathjax_ignore")


def grid(rows: Iterable[Iterable[object]], columns: str, align: str = "center") -> Html:
    cells = (cell if isinstance(cell, Html) else tag("span", cell) for row in rows for cell in row)
    return tag("div", *cells, style=f"display:grid;grid-template-columns:{columns};gap:1px 14px;align-items:{align}")


def faint(text: object) -> Html:
    return tag("span", text, style="opacity:.7")


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
