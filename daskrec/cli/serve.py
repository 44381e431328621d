"""daskrec serve"""

import os
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskrec.cli.options import ExactIds, ModelPath, TableEncoding, with_encoding, with_groups
from daskrec.cli.recommend import CatalogueOptions, ListRules
from daskrec.errors import SettingError

if TYPE_CHECKING:
    from daskrec.models.base import Model

TOKEN = "DASKREC_TOKEN"


@with_groups
def serve(
    model: ModelPath,
    rules: ListRules,
    catalogue: CatalogueOptions,
    n: Annotated[int, Option("-n", metavar="N", help="Items in a list, unless the request says.")] = 10,
    host: Annotated[str, Option(metavar="ADDRESS", help=f"Any but loopback needs ${TOKEN}.")] = "127.0.0.1",
    port: Annotated[int, Option("--port", metavar="PORT", min=0, max=65535, help="0 takes any free one.")] = 8000,
    workers: Annotated[int, Option(metavar="N", min=1, help="Processes, each of which can use a core.")] = 1,
    check_every: Annotated[
        float, Option(metavar="SECONDS", help="How often to look for a new model or changed files. 0 is never.")
    ] = 2.0,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A Host header to accept, such as that of a proxy.")
    ] = None,
    cors: Annotated[list[str] | None, Option(metavar="ORIGIN", help="A site whose scripts may read answers.")] = None,
    encoding: TableEncoding = None,
    exact_ids: ExactIds = False,
) -> None:
    """Answer requests for lists over HTTP, and swap in the model whenever it is saved again.

    The routes are /recommend, /similar, /together, /health, /metrics and /openapi.json.

    Example: daskrec serve model --allow stock.csv
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or else each query would lower it, and raise it again
    try:
        from daskrec.serving import create_app, server
        from daskrec.serving.access import MAKE_A_TOKEN, is_loopback
    except ModuleNotFoundError as error:
        raise SettingError(f"Serving needs {error.name}. Install it with: pip install 'daskrec[serve]'") from None

    token = os.environ.get(TOKEN, "").strip() or None
    family, address = server.resolve(host, port)
    on_loopback = is_loopback(address[0])
    if token is None and not on_loopback:
        raise SettingError(
            f"Lists reveal what customers bought, so serving on {host} needs a token in the environment variable "
            f"{TOKEN}. Make one with: {MAKE_A_TOKEN}"
        )
    catalogue.table_options = with_encoding(catalogue.table_options, encoding)
    factory = partial(
        create_app,
        model,
        partial(_keywords, rules, catalogue, {"n": n, "exact_ids": exact_ids}),
        watch=_files(rules, catalogue),
        check_every=check_every,
        token=token,
        hosts=[*(allow_host or []), host] if on_loopback else allow_host or None,
        cors=cors or [],
    )
    with server.bind(family, address) as bound:
        server.run(factory, bound, workers)


def _keywords(rules: ListRules, catalogue: CatalogueOptions, more: dict[str, Any], model: "Model") -> dict[str, Any]:
    return rules.keywords(model.fitted.matrix, catalogue) | more


def _files(rules: ListRules, catalogue: CatalogueOptions) -> list[str]:
    """The files that the rules are read from."""
    from daskrec.ingest.id_lists import has_table_suffix

    texts = filter(None, [*rules.paths(), catalogue.items])
    return [text for text in texts if "://" in text or has_table_suffix(text) or os.path.exists(text)]  # noqa: PTH110
