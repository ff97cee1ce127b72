# shellcheck shell=bash
# The doctor's look at a host. Each fact is a line "rayherd:NAME VALUE". Nothing is changed.

say() { echo "rayherd:$*"; }

say_space() {
  local size free _
  read -r _ size _ free _ < <(timeout 5 df -Pk -- "$2" 2>/dev/null | tail -n 1)
  say "$1" "$size $free $2"
}

# Print "address port inode" for each listening TCP socket; the address is in hexadecimal.
listeners() {
  local address inode _
  grep -hsE '^ *[0-9]+: \S+ \S+ 0A ' /proc/net/tcp /proc/net/tcp6 |
    while read -r _ address _ _ _ _ _ _ _ inode _; do
      echo "${address%:*} $((16#${address#*:})) $inode"
    done
}

# Print the age at which systemd removes files from the folder $1, unless a rule exempts it.
cleaning_age() {
  local kind path age found='' _
  [[ -d /run/systemd/system ]] || return
  while read -r kind path _ _ _ age _; do
    # shellcheck disable=SC2053
    [[ $path && $1/ == ${path%/}/* ]] || continue
    [[ $kind == x* ]] && return
    [[ $kind == [dDqQev]* && $age == *[0-9]* ]] && found=$age
  done < <(systemd-tmpfiles --cat-config 2>/dev/null)
  echo "$found"
}

# look_at_host ENGINE CONTAINER
look_at_host() {
  local name address port _ PATH=$PATH:/usr/sbin:/sbin
  say host_begin yes
  [[ -x $(type -P rsync) ]] && say rsync yes
  say_space home "$HOME"
  ends_processes_at_logout && say ends_processes yes
  ip -o -4 address show up scope global 2>/dev/null | while read -r _ name _ address _; do
    say interface "$name ${address%/*}"
  done
  # Only the routing table is asked; nothing is sent.
  [[ $(ip -4 route get 8.8.8.8 2>/dev/null) =~ src\ ([0-9.]+) ]] &&
    say default_address "${BASH_REMATCH[1]}"
  listeners | while read -r _ port _; do say listening "$port"; done
  if [[ $1 ]]; then
    timeout 15 "$1" ps -q >/dev/null 2>&1 || say broken_engine yes
    [[ $(timeout 15 "$1" container inspect --format '{{.State.Running}}' "$2" 2>/dev/null) == true ]] &&
      say container yes
  fi
  say host_end yes
}

# look_at_runtime INSTANCE_ID TEMP_FOLDER
look_at_runtime() {
  local ray line python temp=${2:-${RAY_TMPDIR:-${TMPDIR:-/tmp}}/ray}
  if ray=$(type -P ray) && [[ -x $ray ]]; then
    say ray_path "$ray"
    # Importing Ray would take a second, so its interpreter is only asked what is installed.
    read -r line <"$ray"
    python=${line#\#!}
    [[ $python == *python* ]] || python=${ray%/*}/python
    [[ -x ${python%% *} ]] || python=python3
    $python -c 'import importlib.metadata as m, platform
print("rayherd:python_version", platform.python_version())
print("rayherd:ray_version", m.version("ray"))' 2>/dev/null
  fi
  [[ ${RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL:-} == minor ]] && say any_patch yes
  [[ -x $(type -P rsync) ]] && say inner_rsync yes
  say cleaned "$(cleaning_age "$temp") $temp"
  say open_files "$(ulimit -Hn)"
  while [[ $temp == /?*/* && ! -d $temp ]]; do temp=${temp%/*}; done
  say_space temp "$temp"
  say_space shm /dev/shm
  say memory_kb "$(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo)"
  say_raylet_ports "$1"
  say runtime_end yes
}

say_raylet_ports() {
  local file sockets address port inode
  # shellcheck disable=SC2013
  for file in $(grep -lxs raylet /proc/[0-9]*/comm); do
    grep -qszxF "RAY_CLOUD_INSTANCE_ID=$1" "${file%comm}environ" || continue
    sockets=$(readlink "${file%comm}"fd/*)
    listeners | while read -r address port inode; do
      [[ $sockets == *"socket:[$inode]"* && $address != *0100007F ]] && say raylet_port "$port"
    done
  done
}

# probe_ports ADDRESS PORT ...
probe_ports() {
  local answer started=0
  while (($#)); do
    {
      # shellcheck disable=SC2016
      if answer=$(LC_ALL=C timeout 3 bash -c ': <"/dev/tcp/$0/$1"' "$1" "$2" 2>&1); then
        say port_reply "$1 $2 open"
      elif [[ $answer == *refused* ]]; then
        say port_reply "$1 $2 refused"
      else
        say port_reply "$1 $2 blocked"
      fi
    } &
    shift 2
    ((++started % 100)) || wait
  done
  wait
}
