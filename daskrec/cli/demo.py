"""daskrec demo"""

from typing import Annotated

from typer import Option

from daskrec.cli import plans
from daskrec.cli.options import Cluster, with_groups
from daskrec.cli.output import print_frame, say
from daskrec.cli.train import report


@with_groups
def demo(
    cluster: Cluster,
    rows: Annotated[int, Option(metavar="N", min=1000, max=10**10, help="The size of the log.")] = 1_000_000,
    out: Annotated[str | None, Option(metavar="DIR", help="Keep the log, the model and the lists here.")] = None,
) -> None:
    """Generate a purchase log, train on it, and list ten products for every customer."""
    import tempfile

    import daskrec
    from daskrec.io.synthetic import purchases
    from daskrec.storage.scratch import scratch_folder

    with (
        cluster.running(plans.demo()),
        tempfile.TemporaryDirectory(dir=scratch_folder(), ignore_cleanup_errors=True) as temporary,
    ):
        folder = out or temporary
        generated = purchases(rows)
        generated.write(f"{folder}/purchases")
        # Workers elsewhere cannot see our disk, but can make the same rows.
        source = generated.to_dask() if cluster.scheduler else f"{folder}/purchases"
        log = daskrec.read_log(source, user="customer_id", item="product_id", value="quantity", time="timestamp")
        model = daskrec.Auto().fit(log)
        model.save(f"{folder}/model")
        model.lists().write(f"{folder}/recommendations.parquet")
        first_customer = model.fitted.matrix.user_ids.take([0])
    report(model, f"{out}/model" if out else "a temporary folder. Give --out DIR to keep it.", as_json=False)
    say("\nEvery customer now has a list of ten products. This is the first one:")
    print_frame(model.recommend(first_customer))
    say("\nFor your own log, start with: daskrec inspect FILE")
