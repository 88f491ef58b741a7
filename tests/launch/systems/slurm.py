"""A real Slurm of one node, on a private network."""

import contextlib
import getpass
import os
import subprocess

from support.servers import program

from launch.systems.tools import tools

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
PluginDir={tools}/lib/slurm
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=1
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES
PartitionName=closed Nodes=ALL State=DOWN
"""


@contextlib.contextmanager
def slurm(folder, network):
    """Gives the variables that lead Slurm's commands to it."""
    for name in ["state", "spool"]:
        (folder / name).mkdir()
    config = folder / "slurm.conf"
    config.write_text(CONFIG.format(user=getpass.getuser(), tools=tools(), folder=folder))
    variables = {"SLURM_CONF": str(config), "PATH": f"{os.environ['PATH']}:{tools()}/bin"}
    env = os.environ | variables
    # Every process of a job ends with the first of this namespace.
    sandbox = [tools() / "bin/bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc"]
    daemons = f"{tools()}/sbin/slurmctld -D & {tools()}/sbin/slurmd -D"

    def is_ready():
        command = [*network, "sinfo", "--noheader", "--format=%T", "--partition=main"]
        return b"idle" in subprocess.run(command, env=env, capture_output=True, check=False).stdout

    command = [*network, *sandbox, "--die-with-parent", "bash", "-c", daemons]
    with program(command, folder / "slurm.log", is_ready, env):
        yield variables
