"""The colours of plots and views, and the shortening of their labels."""

BLUE = "#2f7fc6"
RED = "#cc3b36"
COLOURS = BLUE, "#d9731a", "#2f9a5c", "#8f68c0"


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
