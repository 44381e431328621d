"""Run a command beside a Slurm cluster of one node, to rehearse a job before it goes to a real one.

It needs Linux, root, and Debian's slurm-wlm, munge and iproute2. The daemons and the command get namespaces of their
own, in which the only network is loopback, and everything in them ends when the command does.
"""

import argparse
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

NAMESPACES = "unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"

CONFIGURATION = """\
ClusterName=rehearsal
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs={cores} RealMemory={megabytes}
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def start_slurm(folder: Path) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Slurm resolves no IPv4 address on a host whose only one is 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    megabytes = psutil.virtual_memory().total >> 20
    host = socket.gethostname().partition(".")[0]
    settings = CONFIGURATION.format(host=host, folder=folder, cores=os.cpu_count(), megabytes=megabytes)
    (folder / "slurm.conf").write_text(settings)
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")

    folder.chmod(0o711)  # munge requires that its socket can be reached
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "log-file": "log", "seed-file": "seed"}
    subprocess.run(["munged", *(f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items())], check=True)
    (folder / "spool").mkdir()
    for daemon in "slurmctld", "slurmd":
        subprocess.run([daemon, "-L", folder / f"{daemon}.log"], check=True)

    deadline = time.monotonic() + 60
    while subprocess.run(["sinfo", "--noheader", "--format=%T"], capture_output=True).stdout.strip() != b"idle":
        if time.monotonic() > deadline:
            sys.exit("Slurm did not start:\n" + "".join(log.read_text() for log in folder.glob("*.log")))
        time.sleep(0.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if not args.command:
        parser.error("name a command to run")
    if args.inside is None:
        with tempfile.TemporaryDirectory() as folder:
            return subprocess.call([*NAMESPACES, sys.executable, __file__, "--inside", folder, *args.command])
    start_slurm(args.inside)
    status = subprocess.call(args.command)
    subprocess.run(["squeue", "--states=all", "--format=%.6i %.12j %.10T %.8M"])
    return status


if __name__ == "__main__":
    sys.exit(main())
