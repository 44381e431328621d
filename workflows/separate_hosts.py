"""Rehearse a real cluster on one Linux machine, as root, with iproute2 and the `test` extra.

A scheduler, two workers, a mock S3 server and the client each get a network namespace and a scratch folder that no
other can see. The log, the checkpoint, the model and the lists are in a bucket. The workers must write them, and they
must equal those of a run without a cluster.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

HOSTS = "storage", "scheduler", "worker-1", "worker-2", "client"
# This network has no route to the machine's own.
ADDRESSES = {host: f"10.77.0.{number}" for number, host in enumerate(HOSTS, 1)}
SCHEDULER, STORAGE = f"tcp://{ADDRESSES['scheduler']}:8786", f"http://{ADDRESSES['storage']}:9000"
S3 = {
    "AWS_ENDPOINT_URL": STORAGE,
    "FSSPEC_S3_ENDPOINT_URL": STORAGE,
    "AWS_ACCESS_KEY_ID": "rehearsal",
    "AWS_SECRET_ACCESS_KEY": "rehearsal",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "*",
    "no_proxy": "*",
}


def namespace(host: str) -> str:
    return f"daskrec-{os.getpid()}-{host}"


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@contextmanager
def network() -> Iterator[None]:
    with ExitStack() as cleanup:
        for host in "switch", *HOSTS:
            ip(f"netns add {namespace(host)}")
            cleanup.callback(ip, f"netns delete {namespace(host)}")
        switch = f"-n {namespace('switch')}"
        ip(f"{switch} link add switch up type bridge")
        for host, address in ADDRESSES.items():
            ip(f"{switch} link add {host} up master switch type veth peer name eth0 netns {namespace(host)}")
            for setting in "link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up":
                ip(f"-n {namespace(host)} {setting}")
        yield


def start(host: str, scratch: str, *arguments: Any, **options: Any) -> subprocess.Popen[bytes]:
    """`ip netns exec` also gives a process mounts of its own, so each sees another file system at `scratch`."""
    private = "sh", "-c", 'mount -t tmpfs none "$TMPDIR" && cd "$TMPDIR" && exec "$@"', "sh"
    command = "ip", "netns", "exec", namespace(host), *private, sys.executable, *map(str, arguments)
    return subprocess.Popen(command, env=os.environ | S3 | {"TMPDIR": scratch}, **options)


def rehearse(rows: int) -> int:
    with network(), tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        services = {
            "storage": ["moto.server", "--port", 9000],
            "scheduler": ["dask", "scheduler", "--port", 8786],
            **{host: ["dask", "worker", SCHEDULER, "--nthreads", 1, "--memory-limit", "2GB"] for host in HOSTS[2:4]},
        }
        for host, arguments in services.items():
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            service = cleanup.enter_context(start(host, scratch, "-m", *arguments, "--host", ADDRESSES[host], **quiet))
            cleanup.callback(service.terminate)
        return start("client", scratch, __file__, "--rows", rows, "--as-client").wait()


def job(rows: int) -> int:
    import fsspec
    import numpy as np
    import pandas as pd
    import psutil

    import daskrec
    from daskrec.io.synthetic import purchases

    def train(checkpoint: str | None = None) -> Any:
        log = daskrec.read_log("s3://shop/sales", user="customer_id", item="product_id", value="quantity")
        return daskrec.ImplicitALS(iterations=5).fit(daskrec.pivot(log, blocks=4), checkpoint=checkpoint)

    store = fsspec.filesystem("s3")
    with daskrec.cluster(SCHEDULER) as client:
        client.wait_for_workers(2, timeout=120)
        store.mkdir("shop")
        purchases(rows, users=rows // 5).write("s3://shop/sales")
        began = time.perf_counter()
        received = psutil.net_io_counters(pernic=True)["eth0"].bytes_recv
        model = train("s3://shop/checkpoint")
        model.save("s3://shop/model")
        model.recommend_all().to_parquet("s3://shop/lists")
        received = psutil.net_io_counters(pernic=True)["eth0"].bytes_recv - received
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
        print(f"Trained and listed in {time.perf_counter() - began:.1f} s. Tasks by worker: {tasks}")

    store.invalidate_cache()
    written = sum(store.du(f"shop/{name}") for name in ("checkpoint", "model", "lists"))
    print(f"The results take {written / 1e6:.1f} MB, and the client received {received / 1e6:.1f} MB.")
    saved = daskrec.load("s3://shop/model")
    alone = train()
    with store.open(min(store.glob("shop/lists/*.parquet"))) as file:
        lists = pd.read_parquet(file)
    gaps = saved.user_factors - alone.user_factors, lists["score"] - alone.recommend(lists["user"].unique())["score"]
    gap = max(np.abs(differences.to_numpy()).max() for differences in gaps)
    print(f"The largest difference from a run without a cluster is {gap:.1e}.")
    return 0 if gap < 1e-3 and all(tasks.values()) and received < written / 2 else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--as-client", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    sys.exit(job(args.rows) if args.as_client else rehearse(args.rows))
