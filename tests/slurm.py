"""A Slurm of one node, on loopback, with all its files in one folder."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.samples import wait_for

_CONFIG = """
ClusterName=pet
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=main Nodes={host} Default=YES PriorityTier=1
PartitionName=urgent Nodes={host} PriorityTier=2
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@contextmanager
def running_slurm(root, patch):
    """Sets SLURM_CONF through pytest's `patch`."""
    programs = {name: shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in _DAEMONS}
    assert all(programs.values()), "Install Slurm first: apt-get install slurmctld slurmd slurm-client munge"
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in "ab"]
    host = socket.gethostname().partition(".")[0]
    (root / "slurm.conf").write_text(
        _CONFIG.format(host=host, ports=ports, user=getpass.getuser(), root=root)
    )
    (root / "munge.key").touch(0o600)
    (root / "munge.key").write_bytes(os.urandom(128))
    for folder in ("state", "spool"):
        (root / folder).mkdir()
    patch.setenv("SLURM_CONF", str(root / "slurm.conf"))
    with ExitStack() as stack:
        for name, flags in _DAEMONS.items():
            log = stack.enter_context((root / f"{name}.log").open("w"))
            command = [programs[name], *(flag.format(root=root) for flag in flags)]
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).terminate)
            wait_for((root / "munge.socket").exists, seconds=10)
        wait_for(lambda: slurm("sinfo", "-h", "-p", "main", "-o", "%t") == "idle", seconds=60)
        yield


def empty_the_queue():
    slurm("scancel", "--me")
    wait_for(lambda: not slurm("squeue", "-h"))


_DAEMONS = {
    "munged": [
        *("--foreground", "--force", "--socket={root}/munge.socket", "--key-file={root}/munge.key"),
        *("--pid-file={root}/munge.pid", "--seed-file={root}/munge.seed"),
    ],
    "slurmctld": ["-D"],
    "slurmd": ["-D"],
}
