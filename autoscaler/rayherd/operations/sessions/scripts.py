"""The shell text of sessions.

A session's text holds secrets and the operator's command, so it reaches the host on standard input
and waits in a private file, which removes itself when it is run. Only the file's name is ever an
argument, and the session's own standard input stays free for the command.
"""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from rayherd.api import host_scripts

SKIPPED = "~/.bashrc or the login profile exits, or starts another shell"
_SKIPPED = f"The command did not run: {SKIPPED}."
# Only the command gets the real streams, so that what the login scripts print or read stays out.
# If the file is still there afterwards, they never let the shell get to its text.
_SESSION = """\
exec 7<&0 8>&1 9>&2 </dev/null >/dev/null; [ -t 2 ] || exec 2>/dev/null
cd; trap : INT
(login_shell "$0") 6< <(printf 'command rm -f -- %q\\n%s' "$0" {text}); code=$?
[ -e "$0" ] || exit $code
rm -f -- "$0"; echo {skipped} >&9; exit 126
"""
# Memory comes first: it keeps secrets off the disk, and has room when the disk is full.
_STORE = """\
for rayherd_file in /dev/shm /tmp ~ ''; do
  [[ $rayherd_file ]] || {{ echo "no room in /dev/shm, /tmp or the home folder" >&2; exit 1; }}
  rayherd_file=$(mktemp "$rayherd_file/{name}.XXXXXX" 2>/dev/null) || continue
  printf %s {text} >|"$rayherd_file" 2>/dev/null && break
  command rm -f "$rayherd_file"
done"""
#: Writes standard input to ~/$0. A file of that name is kept, unless an upload has made it.
#: It is one line, as tcsh takes no newline within quotes.
UPLOAD = """\
cd && mkdir -p -m 700 .rayherd .rayherd/.submitted && new=.rayherd/.submitted/$0.$$ || exit; \
cat >"$new" && sum=$(cksum <"$new") || exit; \
if [ -e "./$0" ] && old=$(cksum <"./$0") && [ "$old" != "$sum" ] && \
  [ "$old" != "$(cat ".rayherd/.submitted/$0" 2>/dev/null)" ]; then \
  cp -f --backup=numbered "./$0" "./$0" && echo && echo rayherd:kept yes || exit; \
fi; \
cat "$new" >"./$0" && rm "$new" && echo "$sum" >".rayherd/.submitted/$0"; \
"""
_HAS_SESSION = {
    "tmux": "tmux has-session 2>/dev/null",
    "screen": r"screen -ls | grep -qiE '(at|de)tached\)'",
}
_JOIN = {"tmux": "tmux attach", "screen": "screen -L -xRR"}
_NEW = {"tmux": "tmux new", "screen": "screen -L"}
_DETACHED = {"tmux": "tmux new -d", "screen": "screen -L -dm"}


@dataclass(frozen=True)
class Shell:
    """Builds the texts that run in the declared environment."""

    activation: str
    variables: Mapping[str, str]

    def command(self, command: str) -> str:
        run = f"shopt -s expand_aliases; eval -- {shlex.quote(command)}"
        return f"{self.activation}\n{self._exports}\n{run}"

    def interactive(self) -> str:
        # A new bash reads ~/.bashrc, which may put other things first on the PATH.
        again = shlex.quote(f"source ~/.bashrc\n{self._lenient}")
        return (
            "if [[ ${SHELL:-bash} == *bash && -t 0 ]]; then\n"
            f"  exec bash --rcfile <(printf %s {again})\nfi\n"
            f'{self._lenient}\nexec "${{SHELL:-bash}}"'
        )

    def attached(self, multiplexer: str, new: bool, name: str) -> str:
        join = f"{_HAS_SESSION[multiplexer]} && exec {_JOIN[multiplexer]}"
        start = _start(_NEW[multiplexer], name, self.interactive())
        return "\n".join((self._lenient, "" if new else join, start))

    def detached(self, command: str, multiplexer: str, flags: str, name: str, note: bool) -> str:
        """The window gets a text of its own, as a tmux that already runs inherits nothing.

        With `note`, the command's exit code is left for `outcome` to read.
        """
        run = f"({self.command(command)})"
        if note:
            run = f"trap 'echo 129 >{_note(name)}; exit' HUP; {run}; echo $? >{_note(name)}"
        # Ctrl-C ends the command and leaves the window. The prompt gets a line of its own, as the
        # shell wipes that line whenever the window is resized.
        run = f"trap : INT; {run}; trap - HUP INT; echo"
        start = _start(f"{_DETACHED[multiplexer]} {flags}", name, f"{run}\n{self.interactive()}")
        return self.command(":") + f"\n{start}"

    @property
    def _exports(self) -> str:
        # The mark would make a session part of the node, to be ended with it.
        return f"{host_scripts.exports(self.variables)}\nunset RAYHERD_NODE rayherd_text"

    @property
    def _lenient(self) -> str:
        """A shell is how one mends an environment that does not activate."""
        text = shlex.quote(self.activation)
        return f"(eval {text}) && eval {text}\n{self._exports}"


def store(name: str, text: str) -> str:
    """Leave a session's text in a file, and print where."""
    return _store(name, text) + '\necho "rayherd:file $rayherd_file"'


def clean_up(name: str, hang_up: bool) -> str:
    """Remove a text that was never run, and say whether its session still runs."""
    return f"""\
rm -f {{/dev/shm,/tmp,~}}/{name}.*
for file in $(grep -lzs '/{name}[.]' /proc/[0-9]*/cmdline); do
  echo rayherd:running yes
  {'kill -HUP -- "-${file//[!0-9]/}" 2>/dev/null' if hang_up else ":"}
done
echo rayherd:done yes"""


def outcome(name: str) -> str:
    """Print a detached command's exit code, once it has one."""
    return f"""\
if [[ -s {_note(name)} ]]; then echo "rayherd:exit $(<{_note(name)})"; rm -f {_note(name)}
elif ! grep -qzs '/{name}-window[.]' /proc/[0-9]*/cmdline; then echo rayherd:vanished yes; fi"""


def _note(name: str) -> str:
    return f"~/.{name}-exit"


def _store(name: str, text: str) -> str:
    session = _SESSION.format(text=shlex.quote(text), skipped=shlex.quote(_SKIPPED))
    shell = host_scripts.with_functions("# login_shell")
    return _STORE.format(name=name, text=shlex.quote(f"{shell}\n{session}"))


def _start(multiplexer: str, name: str, text: str) -> str:
    return (
        f"{_store(f'{name}-window', text)}\n"
        f'{multiplexer} bash "$rayherd_file" || '
        '{ set -- $?; command rm -f "$rayherd_file"; exit "$1"; }'
    )
