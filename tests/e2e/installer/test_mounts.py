import os
import shutil

from tests.e2e.installer.bench import Bench


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def test_files_and_folders_land_where_the_cluster_file_says(bench):
    for name in ("code/a.py", "code/x.log", "code/sub/b.py", "code/sub/big.bin", "one.txt"):
        bench.write(name, name)
    bench.write("code/sub/.gitignore", "*.bin\n")
    bench.write("dotfiles/.vimrc", "set nu").parent.chmod(0o777)
    (bench.folder / "code/a.py").chmod(0o755)
    (bench.folder / "code/link").symlink_to("a.py")
    bench.edit(
        file_mounts={
            "~/deep/er/code": "code",
            "/tmp/renamed.txt": "one.txt",
            "into/": "one.txt",
            "~": "dotfiles",
            "/tmp": "dotfiles",
        },
        rsync_exclude=["*.log"],
        rsync_filter=[".gitignore"],
    )
    home = bench.rack.host_home(1)
    mode = home.stat().st_mode

    bench.set_up(1)

    code = home / "deep/er/code"
    assert files(code) == ["a.py", "link", "sub/.gitignore", "sub/b.py"]
    assert (code / "link").is_symlink()
    assert (code / "a.py").stat().st_mode & 0o100
    assert bench.rack.sh(1, "cat /tmp/renamed.txt into/one.txt .vimrc") == "one.txtone.txtset nu"
    assert home.stat().st_mode == mode


def test_an_edit_that_keeps_size_and_time_is_copied_and_setup_runs_again(bench):
    path = bench.write("code/version", "1")
    bench.edit(file_mounts={"~/edited": "code"}, setup_commands=["cat edited/version >>versions"])
    bench.set_up(1)
    before = path.stat()

    path.write_text("2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    bench.set_up(1)
    runs = bench.playbook_runs()
    bench.set_up(1)

    assert bench.read(1, "versions") == "12"
    assert bench.playbook_runs() == runs


def test_the_private_key_stays_behind_even_in_a_mounted_folder(bench):
    key = bench.folder / "keys" / "id [1]"
    bench.write("keys/notes", "")
    shutil.copy(bench.rack.key, key)
    auth = {**bench.config["auth"], "ssh_private_key": str(key)}
    bench.edit(auth=auth, file_mounts={"~/project": "."})

    bench.apply(0, 1)

    assert bench.read(1, "project/keys/notes") == ""
    secret_line = key.read_bytes().splitlines()[2]
    on_hosts = (path for n in (0, 1) for path in bench.rack.host_home(n).rglob("*"))
    assert [path for path in on_hosts if path.is_file() and secret_line in path.read_bytes()] == []


def test_passwords_stay_behind_and_a_private_folder_stays_private(bench):
    bench.write("private/ansible.cfg", "")
    bench.write("ansible.cfg", "[defaults]\nvault_password_file = private/vault-pass\n")
    bench.write("private/vault-pass", "opens-the-vault").parent.chmod(0o700)
    bench.write("hosts", f"[ray_head]\n{bench.rack.address(0)}\n[ray_workers]\n10.77.0.11\n")
    bench.write("host_vars/10.77.0.11.yml", "ansible_become_password: opens-sudo\n")
    mounts = {"~/all": ".", "~/private": "private"}
    bench.edit(provider={"type": "local", "inventory": "hosts"}, file_mounts=mounts)

    bench.set_up(1)

    assert bench.rack.sh(1, "grep -rl opens- all private || true") == ""
    assert bench.rack.sh(1, "stat -c %a private all/private").split() == ["700", "700"]
    assert files(bench.rack.host_home(1) / "private") == ["ansible.cfg"]


def test_a_mounted_token_is_not_overwritten(bench):
    bench.write("token", "the-operators").chmod(0o600)
    bench.edit(file_mounts={"~/.ray/auth_token": "token"})

    bench.apply(1)

    assert bench.read(1, ".ray/auth_token") == "the-operators"


def test_rsync_is_needed_only_for_mounts_and_is_named_when_missing(bench):
    mounting = Bench(bench.rack, file_mounts={"~/x": str(bench.file)})
    hide = "mount -t overlay -o lowerdir=/usr/bin,upperdir=/run/u,workdir=/run/w bin /usr/bin"
    bench.rack.sh(2, f"mkdir /run/u /run/w && {hide} && rm /usr/bin/rsync", root=True)
    try:
        bench.apply(2)
        failure = mounting.failure(2)
    finally:
        bench.rack.sh(2, "umount --lazy /usr/bin", root=True)

    assert failure.summary == "has no rsync, which file_mounts need"


def test_a_mount_that_cannot_be_written_is_reported_with_the_cause(bench):
    bench.edit(
        file_mounts={"/etc/rayherd/x": "cluster.yaml"},
        setup_commands=[f"touch {bench.name}.set-up"],
    )

    result = bench.attempt(1)[1]

    assert (result.failure.step, result.failure.exit_code) == ("mounts", 12)
    assert result.failure.summary == "task 'Copy the file mounts' exited with 12"
    assert "Permission denied" in bench.log(1)
    assert result.facts.stamp.mounts == "lost"
    assert (bench.read(1, f"{bench.name}.set-up"), bench.running(1)) == (None, [])


def test_synced_files_go_from_the_head_to_workers_and_missing_ones_are_skipped(bench):
    bench.rack.sh(
        0, "mkdir -p 'made here'; echo a >'made here/a'; echo b >/tmp/b; : >'made here/x.log'"
    )
    bench.edit(
        cluster_synced_files=["~/made here/", "/tmp/b", "~/missing", "/no/such/net"],
        rsync_exclude=["*.log"],
        worker_setup_commands=["cat made*/* /tmp/b >synced"],
    )

    bench.set_up(1, 2)

    assert bench.read(1, "synced") == bench.read(2, "synced") == "a\nb\n"
    assert bench.read(1, "made here/x.log") is None
    before = bench.facts(0).synced_files
    bench.rack.sh(0, "echo c >/tmp/b")
    assert bench.facts(0).synced_files != before
