"""Real SSH hosts on one machine, for tests and benchmarks. Needs root.

Each host has its own network, processes, host name, /tmp, user database and home folder, and runs
a real sshd. The controller shares their network. There is no route out, and nothing on the machine
itself is changed: the login user exists only inside the hosts.
"""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOLS = Path(os.environ.get("RAYHERD_TEST_TOOLS", "/var/tmp/rayherd-tests"))
USER, UID = "ops", 61000
CONTROLLER_ADDRESS = "10.77.0.2"


def ray_bin(version="newest"):
    return TOOLS / f"ray-{version}" / "bin"


def promtool():
    return TOOLS / "prometheus" / "usr" / "bin" / "promtool"


def why_not(version="newest"):
    """What keeps a rack from running here; empty if nothing does."""
    if os.geteuid() != 0:
        return "real SSH hosts need root, for namespaces"
    missing = [tool for tool in ("sshd", "ip", "tini", "rsync", "nft") if not shutil.which(tool)]
    if missing or not (ray_bin(version) / "ray").exists():
        return f"{', '.join(missing) or 'Ray for the hosts'} is missing; tests/run installs it"
    return ""


def _run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


class Rack:
    def __init__(self, size, ray="newest", **sshd_settings):
        self.size, self._sshd_settings = size, sshd_settings
        self.name = f"rh{secrets.token_hex(3)}"
        self.folder = TOOLS / "racks" / self.name
        self.key = self.folder / "key"
        #: The controller's home folder.
        self.home = self.folder / "controller"
        self.ray_bin = ray_bin(ray)
        self._hosts = {}
        self._controller = None

    def __enter__(self):
        try:
            self._make_files()
            self._make_network()
            self._start_controller()
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(self.boot, range(self.size)))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for index in list(self._hosts):
            self._kill(index)
        namespaces = [self.namespace(i) for i in (*range(self.size), "c")]
        # Only processes that we started can be in the controller's namespace.
        listing = subprocess.run(["ip", "netns", "pids", namespaces[-1]], capture_output=True)
        for pid in listing.stdout.split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        if self._controller:
            self._controller.wait()
        script = "".join(f"netns del {name}\n" for name in namespaces)
        subprocess.run(["ip", "-force", "-batch", "-"], input=script.encode(), capture_output=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def address(self, index):
        return f"10.77.0.{10 + index}"

    def namespace(self, index):
        return f"{self.name}-{index}"

    def host_home(self, index):
        return self.folder / f"home{index}"

    def host_etc(self, index):
        """Files here are the host's /etc/hosts, /etc/passwd and /etc/group."""
        return self.folder / f"etc{index}"

    # Commands

    def on_controller(self, *command, cwd=None):
        """The arguments that run a command on the controller."""
        enter = ["nsenter", "-t", str(self._controller.pid), "--net", "--mount"]
        return [*enter, "env", "-C", str(cwd or self.home), *map(str, command)]

    def environment(self, **extra):
        """As bare as cron's: the venv is not on PATH."""
        kept = {k: v for k, v in os.environ.items() if k.startswith(("COVERAGE", "PYTHONPATH"))}
        return {"HOME": str(self.home), "PATH": "/usr/bin:/bin", **kept, **extra}

    def on_host(self, index, script, root=False):
        """The arguments that run shell text inside a host, without SSH."""
        enter = ["nsenter", "-t", str(self._init_pid(index)), "--all"]
        if root:
            return [*enter, "bash", "-c", script]
        variables = [f"HOME=/home/{USER}", f"PATH={self.ray_bin}:/usr/bin:/bin"]
        variables.append("RAY_USAGE_STATS_ENABLED=0")
        login = ["-S", str(UID), "-G", str(UID), "setsid", "--wait", "env", "-i", *variables]
        return [*enter, *login, "bash", "-c", f"cd; {script}"]

    def sh(self, index, script, root=False, timeout=120):
        done = subprocess.run(
            self.on_host(index, script, root), capture_output=True, text=True, timeout=timeout
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout.strip()

    def processes(self, index):
        """The command lines of the login user's processes, by pid, less those of SSH itself."""
        lines = self.sh(
            index, f"ps -ww -u {UID} -o pid=,stat=,args= || true", root=True
        ).splitlines()
        rows = (line.split(None, 2) for line in lines)
        return {int(p): c for p, s, c in rows if s[0] != "Z" and not c.startswith("sshd")}

    def firewall(self, index, *rules):
        """Replace the input rules of a host, or of the controller ("c")."""
        chain = "\n".join(("type filter hook input priority 0;", *rules))
        text = f"flush ruleset\ntable inet rack {{\nchain in {{\n{chain}\n}}\n}}\n"
        _run("ip", "netns", "exec", self.namespace(index), "nft", "-f", "-", input=text)

    def cap_links(self, megabits):
        """Limit what the controller and each host can send in a second; None lifts the limit."""
        shape = ["tbf", "rate", f"{megabits}mbit", "burst", "128kb", "latency", "200ms"]
        for index, device in [("c", "br0"), *((i, "eth0") for i in range(self.size))]:
            tc = ["tc", "-n", self.namespace(index), "qdisc"]
            if megabits:
                _run(*tc, "replace", "dev", device, "root", *shape)
            else:
                _run(*tc, "del", "dev", device, "root")

    def sent_by_controller(self):
        """Bytes, so far. What the bridge passes from host to host does not count."""
        (link,) = json.loads(
            _run("ip", "-n", self.namespace("c"), "-s", "-j", "link", "show", "br0")
        )
        return link["stats64"]["tx"]["bytes"]

    def add_interface(self, index, name, address):
        """A second network, which the controller is not on."""
        steps = [f"link add {name} link eth0 type macvlan mode bridge"]
        steps += [
            f"addr add {address} dev {name}{' nodad' * (':' in address)}",
            f"link set {name} up",
        ]
        _run("ip", "-n", self.namespace(index), "-batch", "-", input="\n".join(steps))

    def add_ipv6(self):
        """Each host gets the IPv6 address of the same number, and so does the controller."""
        _run("ip", "-n", self.namespace("c"), "addr", "add", "fd77::2/64", "dev", "br0", "nodad")
        for index in range(self.size):
            self.sh(index, f"ip addr add fd77::{10 + index}/64 dev eth0 nodad", root=True)

    def remove_python(self, index):
        """Until its next boot, the host has neither Python nor Ray on its PATH."""
        (self.host_home(index) / ".bashrc").write_text("")
        programs = "$(readlink -f /usr/bin/python3* /usr/local/bin/python3* | sort -u)"
        hide = '[ ! -f "$program" ] || mount --bind /dev/null "$program"'
        self.sh(index, f"for program in {programs}; do {hide}; done", root=True)

    def start_cron(self, index):
        """Until its next boot. It has a spool of its own, and none of this machine's jobs."""
        spool = self.host_etc(index) / "crontabs"
        spool.mkdir(exist_ok=True)
        self.sh(
            index,
            f"""set -e
            chown root:$(stat -c %g /usr/bin/crontab) {spool} && chmod 1730 {spool}
            mount --bind {spool} /var/spool/cron/crontabs
            mount --bind /dev/null /etc/crontab && mount -t tmpfs tmpfs /etc/cron.d
            echo "{USER}:*:19000::::::" >/run/shadow && mount --bind /run/shadow /etc/shadow
            /usr/sbin/cron </dev/null >/dev/null 2>&1""",
            root=True,
        )

    # Power

    def is_on(self, index):
        return index in self._hosts

    def cut_power(self, index):
        """The link goes first, so that no peer hears its connections close."""
        _run("ip", "-n", self.namespace(index), "link", "set", "eth0", "down")
        self._kill(index)

    def boot(self, index):
        """The home folder survives a power cut, and /tmp does not."""
        etc = self.host_etc(index)
        script = f"""
            set -e
            hostname node{index}
            for place in /tmp /run /home /dev/shm; do mount -t tmpfs -o size=4g tmpfs $place; done
            mkdir /run/sshd /home/{USER}
            chmod 755 /run /home
            mount --bind {self.host_home(index)} /home/{USER}
            for file in hosts passwd group; do mount --bind {etc}/$file /etc/$file; done
            ip link set eth0 up
            exec tini -- {shutil.which("sshd")} -D -f {self.folder}/sshd_config -E {etc}/sshd.log
        """
        isolate = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--ipc"]
        self._hosts[index] = self._spawn(self.namespace(index), *isolate, "bash", "-c", script)
        listening = ["ip", "netns", "exec", self.namespace(index), "ss", "-Hltn", "sport = :22"]
        self._await(lambda: _run(*listening), f"sshd on host {index}")

    def _kill(self, index):
        with contextlib.suppress(IndexError, OSError):
            os.kill(self._init_pid(index), signal.SIGKILL)
        process = self._hosts.pop(index)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()

    def _init_pid(self, index):
        pid = self._hosts[index].pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])

    # Making it

    def _make_files(self):
        self.home.mkdir(parents=True)
        for name in ("key", "host_key"):
            _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(self.folder / name))
        settings = {
            "HostKey": self.folder / "host_key",
            "PidFile": "none",
            "UsePAM": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "SetEnv": "RAY_USAGE_STATS_ENABLED=0",
            "Subsystem": "sftp internal-sftp",
            **self._sshd_settings,
        }
        (self.folder / "sshd_config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
        self._names = "127.0.0.1 localhost\n" + "".join(
            f"{self.address(i)} node{i}\n" for i in range(self.size)
        )
        for index in range(self.size):
            etc, home = self.host_etc(index), self.host_home(index)
            etc.mkdir()
            (etc / "hosts").write_text(self._names)
            (etc / "passwd").write_text(
                "root:*:0:0::/root:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false\n"
                f"{USER}:*:{UID}:{UID}::/home/{USER}:/bin/bash\n"
            )
            (etc / "group").write_text(f"root:x:0:\ntty:x:5:\n{USER}:x:{UID}:\n")
            (home / ".ssh").mkdir(parents=True)
            shutil.copy(f"{self.key}.pub", home / ".ssh" / "authorized_keys")
            # As with conda, only an interactive shell finds Ray.
            (home / ".bashrc").write_text(f"[[ $- == *i* ]] || return\nPATH={self.ray_bin}:$PATH\n")
            (home / ".profile").write_text(". ~/.bashrc\n")
            _run("chown", "-R", f"{UID}:{UID}", str(home))

    def _make_network(self):
        hub = self.namespace("c")
        names = [hub, *map(self.namespace, range(self.size))]
        _run("ip", "-batch", "-", input="".join(f"netns add {name}\n" for name in names))
        steps = ["link set lo up", "link add br0 type bridge", "link set br0 up"]
        steps.append(f"addr add {CONTROLLER_ADDRESS}/24 dev br0")
        for index in range(self.size):
            steps.append(
                f"link add v{index} type veth peer name eth0 netns {self.namespace(index)}"
            )
            steps.append(f"link set v{index} master br0 up")
        _run("ip", "-n", hub, "-batch", "-", input="\n".join(steps))
        for index in range(self.size):
            steps = ["link set lo up", f"addr add {self.address(index)}/24 dev eth0"]
            _run("ip", "-n", self.namespace(index), "-batch", "-", input="\n".join(steps))

    def _start_controller(self):
        # ssh finds ~/.ssh through the user database, not through $HOME.
        (self.folder / "passwd").write_text(f"root:*:0:0::{self.home}:/bin/bash\n")
        (self.folder / "hosts").write_text(self._names)
        ready = self.folder / "ready"
        script = f"""
            set -e
            for file in hosts passwd; do mount --bind {self.folder}/$file /etc/$file; done
            touch {ready}; exec sleep infinity
        """
        self._controller = self._spawn(
            self.namespace("c"), "unshare", "--mount", "bash", "-c", script
        )
        self._await(ready.exists, "the controller")

    def _spawn(self, namespace, *command):
        return subprocess.Popen(
            ["nsenter", f"--net=/run/netns/{namespace}", *command],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @staticmethod
    def _await(condition, what):
        give_up = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < give_up, f"{what} did not start"
            time.sleep(0.02)


if __name__ == "__main__":
    with Rack(int(sys.argv[1])) as rack:
        print(f"Hosts from {rack.address(0)} up; user {USER}; key {rack.key}. Exit to remove them.")
        path = f"{shlex.quote(str(Path(sys.executable).parent))}:/usr/bin:/bin"
        subprocess.run(rack.on_controller("bash"), env=rack.environment(PATH=path, TERM="xterm"))
