"""Runs a command against a real one-node Slurm on loopback, which lives only as long as the command.

Usage, as root: python tests/system/one_node_slurm.py COMMAND...
"""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

PROGRAMS = ("munged", "slurmctld", "slurmd", "sinfo", "squeue", "scancel")
CONFIG = """\
ClusterName=adpatch
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
# A requeued job waits until its old credential has expired.
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=5
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
# The node claims this size on any machine, so that two jobs run side by side.
SlurmdParameters=config_overrides
NodeName={host} NodeAddr={address} CPUs=4 RealMemory=32000
PartitionName=test Nodes={host} Default=YES State=UP
"""


def free_ports(address):
    with socket.create_server((address, 0)) as first, socket.create_server((address, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout.strip()


def wait_until(condition, what, folder):
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"{(folder / 'log').read_text()}\nTimed out waiting for {what}.")
        time.sleep(0.2)


def cancel_jobs(folder):
    output("scancel", "--user", getpass.getuser())
    wait_until(lambda: not output("squeue", "--noheader"), "jobs to end", folder)


def main(command):
    if os.geteuid() != 0 or not all(map(shutil.which, PROGRAMS)):
        sys.exit("Run this as root, after: apt-get install slurmctld slurmd slurm-client munge")
    # The daemons listen on whatever address the host's name has.
    host, address = socket.gethostname().partition(".")[0], socket.gethostbyname(socket.gethostname())
    if not ipaddress.ip_address(address).is_loopback:
        sys.exit(f"{host} resolves to {address}; give it a loopback address in /etc/hosts")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        log = stack.enter_context((folder / "log").open("w"))

        def start(*daemon):
            process = stack.enter_context(subprocess.Popen(daemon, stdout=log, stderr=log, start_new_session=True))
            stack.callback(process.terminate)

        config = folder / "slurm.conf"
        config.write_text(CONFIG.format(host=host, address=address, ports=free_ports(address), folder=folder))
        os.environ.update(SLURM_CONF=str(config), ADPATCH_TEST_SLURM="1")
        (folder / "munge.key-file").write_bytes(os.urandom(128))
        files = [f"--{name}={folder}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")]
        start("munged", "--foreground", "--force", *files)  # forced, since only root may enter the folder
        wait_until((folder / "munge.socket").exists, "munged", folder)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: output("sinfo", "--noheader", "--format=%T") == "idle", "the node", folder)
        stack.callback(cancel_jobs, folder)
        return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
