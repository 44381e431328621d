"""What a Log looks like in a notebook. The view reads no file and runs no task."""

from typing import TYPE_CHECKING

from markupsafe import Markup

from daskrec.reporting.views import card, keywords

if TYPE_CHECKING:
    from daskrec.ingest.log import Log


def log_view(log: "Log") -> Markup:
    roles = log.cleaner.roles
    facts: dict[str, object] = {role: f"column {log.settings[role]!r}" for role in roles}
    first, *others = log.sources or ["a DataFrame"]
    facts |= {"source": f"{first} and {len(others):,} more" if others else first, "partitions": f"{log.npartitions:,}"}
    if options := {name: value for name, value in log.settings.items() if name not in roles}:
        facts["read with"] = keywords(options)
    state = "lazy, with rows filtered or split off" if log.filtered else "lazy"
    return card("Log", f"of {log.kind}s; {state}", facts)
