"""Debian's Slurm, with two nodes on one host of a private network."""

import contextlib
import getpass
import os
import subprocess

from launch.systems.tools import tools
from support.outside import unavailable
from support.servers import program

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=1
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=8 RealMemory=8000
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=8 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES
PartitionName=closed Nodes=ALL State=DOWN
"""


@contextlib.contextmanager
def slurm(folder, network):
    """Gives the variables that lead Slurm's commands to it."""
    if not os.path.exists("/usr/sbin/slurmctld"):
        unavailable("needs Debian's packages slurmctld, slurmd and slurm-client")
    for name in ["state", "spool-one", "spool-two"]:
        (folder / name).mkdir()
    config = folder / "slurm.conf"
    config.write_text(CONFIG.format(user=getpass.getuser(), folder=folder))
    variables = {"SLURM_CONF": str(config)}
    env = os.environ | variables
    # Every process of a job ends with the first of this namespace.
    sandbox = [tools() / "bin/bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc"]
    daemons = "/usr/sbin/slurmctld -D & /usr/sbin/slurmd -D -N one & /usr/sbin/slurmd -D -N two"

    def is_ready():
        command = [*network, "sinfo", "--noheader", "--format=%T", "--partition=main"]
        return subprocess.run(command, env=env, capture_output=True).stdout == b"idle\n"

    command = [*network, *sandbox, "--die-with-parent", "bash", "-c", daemons]
    with program(command, folder / "slurm.log", is_ready, env):
        yield variables
