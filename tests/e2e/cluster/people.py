"""Someone who uses a lab's cluster, and has only a key and an installed rayherd."""

import subprocess

from tests.rack.lab import RAYHERD
from tests.rack.rack import USER


class Person:
    def __init__(self, lab, name):
        self.lab, self.home = lab, lab.rack.home / name
        self.home.mkdir()
        self.key = self.home / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key], check=True)
        self.entry = {name: {"ssh_key": f"{self.key}.pub"}}
        self.login = f"{USER}@{lab.rack.address(0)}"

    def spawn(self, *command, **options):
        environment = self.lab.rack.environment() | {
            "HOME": str(self.home),
            "PATH": f"{self.lab.rack.ray_bin}:/usr/bin:/bin",
        }
        argv = self.lab.rack.on_controller(*command, cwd=self.home)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, env=environment | options, text=True, **pipes)

    def run(self, *command, expect=0, **variables):
        with self.spawn(*command, **variables) as process:
            said = process.communicate(timeout=240)[0]
        print(said)
        assert expect in (None, process.returncode), said
        return said

    def rayherd(self, verb, *arguments):
        return [RAYHERD, verb, self.login, "-i", self.key, *arguments]

    def connect(self, *command, **options):
        return self.run(*self.rayherd("connect", "--", *command), **options)

    def ssh(self, *arguments):
        options = ["-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=accept-new"]
        return ["ssh", "-i", self.key, *options, self.login, *arguments]

    def browse(self, url):
        """The page as a real browser shows it, once its scripts have run."""
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--virtual-time-budget=20000"]
        return self.run("chromium", *flags, "--incognito", "--dump-dom", url)
