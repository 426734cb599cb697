"""Two ways to run the image: with no network, 64 MB of /dev/shm and, unless asked, a read-only root."""

import json
import shlex
import subprocess
from contextlib import contextmanager

IMAGE = "adpatch-bench"
CAPTURE = {"capture_output": True, "text": True, "timeout": 1800}


def docker(*arguments, user="0:0", mounts=None, read_only=True, entrypoint=None):
    options = ["--rm", "--pull=never", "--network=none", f"--user={user}", f"--read-only={str(read_only).lower()}"]
    options += [f"--volume={source}:{target}" for target, source in (mounts or {}).items()]
    options += [f"--entrypoint={entrypoint}"] if entrypoint else []
    return subprocess.run(["docker", "run", *options, IMAGE, *arguments], **CAPTURE)


def buildah(*arguments, user="0:0", mounts=None, read_only=True, entrypoint=None):
    """What `docker run` sets up, made from namespaces, since `buildah run` has no read-only root. Needs root."""
    config = json.loads(_buildah("inspect", "--type=image", IMAGE))["OCIv1"]["config"]
    with _container() as root:
        steps = [
            ["ip", "link", "set", "lo", "up"],
            ["mount", "--bind", root, root],
            ["mount", "-t", "proc", "proc", f"{root}/proc"],
            ["mount", "-t", "sysfs", "-o", "ro", "sys", f"{root}/sys"],
            ["mount", "-t", "tmpfs", "-o", "mode=755", "dev", f"{root}/dev"],
            ["cp", "-a", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", f"{root}/dev"],
            ["mkdir", f"{root}/dev/shm"],
            ["mount", "-t", "tmpfs", "-o", "size=64m", "shm", f"{root}/dev/shm"],
            *(["mount", "-t", "tmpfs", "volume", root + volume] for volume in config["Volumes"]),
        ]
        for target, source in (mounts or {}).items():
            steps.append(["mkdir", "-p", root + target] if source.is_dir() else ["touch", root + target])
            steps.append(["mount", "--bind", str(source), root + target])
        if read_only:
            steps.append(["mount", "-o", "remount,bind,ro", root])
        program = [entrypoint] if entrypoint else config["Entrypoint"]
        environment = ["env", "--ignore-environment", f"--chdir={config['WorkingDir']}", *config["Env"]]
        steps.append(["exec", "chroot", f"--userspec={user}", "--groups=", root, *environment, *program, *arguments])
        namespaces = ["unshare", "--mount", "--net", "--ipc", "--pid", "--kill-child"]
        return subprocess.run([*namespaces, "sh", "-ec", "\n".join(map(shlex.join, steps))], **CAPTURE)


@contextmanager
def _container():
    name = _buildah("from", "--pull-never", f"localhost/{IMAGE}")
    try:
        yield _buildah("mount", name)
    finally:
        _buildah("rm", name)


def _buildah(*arguments):
    return subprocess.run(["buildah", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
