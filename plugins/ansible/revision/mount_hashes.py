"""A hash of what the mounts would copy."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import stat
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from rayherd.api import ClusterSpec, Context, Mount, rsync_exclude, write_private

# A file changed twice within one tick of the clock keeps its times, so a fresh one is read anew.
_SETTLED_NS = 50_000_000
_RSYNC_SOME_FILES_VANISHED = 24
#: A few seconds of a slow disk. `up` reads any amount.
MOST_READ_IN_A_PASS = 256 * 2**20
_LARGE_BYTES = 2**20


def digest(*parts: object) -> str:
    """A hash of the parts; empty if they all are, so that a step with nothing to do never runs."""
    if not any(parts):
        return ""
    text = json.dumps(parts, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _filters(spec: ClusterSpec, mount: Mount) -> list[str]:
    """A folder's filters. An SSH key that lies in it is not sent, so it does not count."""
    root = mount.source.resolve()
    keys = {Path(name).expanduser().resolve() for name in [spec.auth.key_file] if name}
    inside = sorted(key.relative_to(root) for key in keys if root in key.parents)
    return [*map(rsync_exclude, inside), *spec.rsync_options]


def scan(context: Context, most_to_read: float) -> dict[Mount, dict[str, str]]:
    """What each mount would copy: by name, a file's hash, "-> " and a link's target, or nothing.

    A file is read only when it has changed. If more than `most_to_read` bytes have, those files
    count by their size and time.
    """
    spec = context.spec
    cache_path = context.directory / "file-hashes.json"
    try:
        known = json.loads(cache_path.read_text())
    except (OSError, ValueError):
        known = {}
    listings = [(mount, list(_stats(spec, mount))) for mount in spec.mounts]
    unread = sum(
        info.st_size
        for _, listing in listings
        for _, path, info in listing
        if stat.S_ISREG(info.st_mode) and known.get(path, [""])[0] != _identity(info)
    )
    seen: dict[str, list[str]] = {}
    contents: dict[Mount, dict[str, str]] = {mount: {} for mount in spec.mounts}
    for mount, listing in listings:
        for name, path, info in listing:
            with contextlib.suppress(FileNotFoundError):
                contents[mount][name] = _entry(path, info, known, seen, unread <= most_to_read)
    if seen != known and not context.read_only:
        write_private(cache_path, json.dumps(seen))
    return contents


def files_of(spec: ClusterSpec, mount: Mount) -> dict[str, Path]:
    """The plain files that a mount would copy, by their names in it."""
    listing = _stats(spec, mount)
    return {name: Path(path) for name, path, info in listing if stat.S_ISREG(info.st_mode)}


def is_larger(source: Path, size: float) -> bool:
    total = source.stat().st_size if source.is_file() else 0
    for folder, _, names in os.walk(source):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(f"{folder}/{name}").st_size
        if total > size:
            break
    return total > size


class LargeFiles:
    """The mounts' files that take long enough to copy for an edit to fall in between."""

    def __init__(self, spec: ClusterSpec, mounts: Iterable[Mount]) -> None:
        large = (mount for mount in mounts if is_larger(mount.source, _LARGE_BYTES))
        listing = (entry for mount in large for entry in _stats(spec, mount))
        self.identities = {p: _identity(i) for _, p, i in listing if i.st_size > _LARGE_BYTES}

    def were_edited(self) -> bool:
        try:
            return any(_identity(os.lstat(path)) != was for path, was in self.identities.items())
        except FileNotFoundError:
            return True


def _stats(spec: ClusterSpec, mount: Mount) -> Iterator[tuple[str, str, os.stat_result]]:
    """The name, the path and the status of each entry."""
    root = str(mount.source.resolve())
    for name in _listing(spec, mount):
        path = f"{root}/{name}" if name else root
        with contextlib.suppress(FileNotFoundError):
            yield name, path, os.lstat(path)


def _listing(spec: ClusterSpec, mount: Mount) -> list[str]:
    if not mount.source.is_dir():
        return [""]
    if not (filters := _filters(spec, mount)):
        return sorted(["./", *_walk(str(mount.source), "")])
    # rsync itself says what its patterns leave out. The dry run's target is never made.
    command = ["rsync", "-rl8", "--dry-run", "--out-format=/%n", *filters]
    done = subprocess.run(
        [*command, "./", f"/tmp/rayherd-dry-run-{os.getpid()}"],
        cwd=mount.source,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode not in (0, _RSYNC_SOME_FILES_VANISHED):
        raise OSError(f"cannot list {mount.source}: {os.fsdecode(done.stderr).splitlines()[0]}")
    plain = re.sub(
        rb"\\#([0-7]{3})", lambda code: bytes([int(code[1], 8)]), done.stdout.replace(b"\n", b"\0")
    )
    return sorted(line[1:] for line in os.fsdecode(plain).split("\0") if line.startswith("/"))


def _walk(root: str, folder: str) -> Iterator[str]:
    """The names that rsync would list, without the cost of starting it."""
    with os.scandir(f"{root}/{folder}") as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield f"{folder}{entry.name}/"
                yield from _walk(root, f"{folder}{entry.name}/")
            elif entry.is_symlink() or entry.is_file():
                yield folder + entry.name


def _entry(
    path: str,
    info: os.stat_result,
    known: dict[str, list[str]],
    seen: dict[str, list[str]],
    may_read: bool,
) -> str:
    if stat.S_ISLNK(info.st_mode):
        return f"-> {Path(path).readlink()}"
    if not stat.S_ISREG(info.st_mode):
        return ""
    identity, entry = _identity(info), known.get(path)
    settled = time.time_ns() - info.st_ctime_ns > _SETTLED_NS
    if entry is None or entry[0] != identity:
        if not may_read:
            return identity
        entry = [identity, file_hash(Path(path))]
    if settled:
        seen[path] = entry
    return entry[1] + ("x" if info.st_mode & stat.S_IXUSR else "")


def _identity(info: os.stat_result) -> str:
    return f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
