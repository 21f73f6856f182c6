"""Debian's Slurm on one made-up node. Its two GPUs are only names, with no device behind them."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from commands import wait_until

_CONFIG = """
ClusterName=trial
SlurmctldHost={host}(127.0.0.1)
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=40000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""


@contextmanager
def slurm(prefix):
    """Gives a function that runs one of Slurm's commands. `prefix` enters a network namespace."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        host = socket.gethostname().partition(".")[0]
        Path(folder, "slurm.conf").write_text(_CONFIG.format(host=host, folder=folder))
        Path(folder, "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        Path(folder, "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # It is never used.
        Path(folder, "munge.key").write_bytes(os.urandom(64))
        env = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf"}

        def call(*command, **options):
            options |= {"env": env, "text": True, "timeout": 60}
            return subprocess.check_output([*prefix, *map(str, command)], **options).strip()

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munge = [f"--{option}={folder}/munge.{name}" for option, name in files.items()]
        for daemon in (["munged", "-F", "--force", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
            stack.callback(stack.enter_context(subprocess.Popen([*prefix, *daemon], env=env)).kill)
            wait_until(Path(folder, "munge.socket").exists, 10)
        wait_until(lambda: call("sinfo", "--noheader", "--format=%T") == "idle", 60, pause=0.5)
        try:
            yield call
        finally:
            call("scancel", "--partition=all")
            wait_until(lambda: not call("squeue", "--noheader"), pause=0.5)
