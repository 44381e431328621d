"""The whole job on Slurm: read, pivot, train with a checkpoint, save, and write everyone's lists.

Run it on a login node, with dask-jobqueue installed. Workers are requested as the work needs them, and are given back
when it is done. The log has the columns customer_id, product_id and quantity, and the workers must be able to read it.
"""

import argparse
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

import daskrec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    parser.add_argument("out", type=Path, help="a folder on the shared file system")
    parser.add_argument("--queue", help="Slurm's partition")
    parser.add_argument("--jobs", type=int, default=8, help="the most workers at a time")
    parser.add_argument("--cores", type=int, default=16, help="of each worker")
    parser.add_argument("--memory", default="60GB", help="of each worker")
    parser.add_argument("--walltime", default="04:00:00")
    parser.add_argument("--host", help="this node's address, as the workers reach it")
    args = parser.parse_args()

    out = args.out.resolve()
    dask.config.set(
        {
            "daskrec.patience": 3600,  # seconds that the first worker may wait in the queue
            "temporary-directory": str(out / "scratch"),  # shared, so that a lost worker costs few iterations
        }
    )
    cluster = SLURMCluster(
        queue=args.queue,
        cores=args.cores,
        processes=1,
        memory=args.memory,
        walltime=args.walltime,
        log_directory=str(out / "slurm-logs"),
        scheduler_options={"host": args.host, "dashboard_address": "127.0.0.1:8787"},
    )
    with cluster, Client(cluster) as client:
        # Ask for more workers as soon as half a second of tasks is waiting, and keep an idle one for a minute.
        cluster.adapt(minimum=0, maximum_jobs=args.jobs, target_duration="500ms", wait_count=60)
        print(f"Dashboard: {daskrec.watch(client)}")
        log = daskrec.read_log(args.log, user="customer_id", item="product_id", value="quantity")
        model = daskrec.ImplicitALS().fit(daskrec.pivot(log), checkpoint=out / "checkpoint")
        model.save(out / "model")
        model.lists().write(out / "lists")
        print(f"Wrote {out / 'model'} and {out / 'lists'}. Workers at the end: {len(client.nthreads())}.")


if __name__ == "__main__":
    main()
