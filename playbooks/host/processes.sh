# shellcheck shell=bash disable=SC2154
# Finding and ending a node's processes. Needs bash, grep and /proc; also runs inside containers.
#
# Start commands carry RAYHERD_NODE in their environment, each in a session of its own. Ray's
# workers overwrite their environment but keep the session, so a node is the sessions in which
# some process has the mark.

# Print "pid session name" for each live process.
list_processes() {
  local file stat name
  for file in /proc/[0-9]*/stat; do
    { read -r stat <"$file"; } 2>/dev/null || continue
    name=${stat#*(}
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    [[ $1 == Z ]] || echo "${stat%% *} $4 ${name%)*}"
  done
}

# Print the sessions that hold a process whose environment has an entry matching $1.
marked_sessions() {
  local file stat
  # shellcheck disable=SC2013
  for file in $(grep -lzxs -e "${1//./\\.}" /proc/[0-9]*/environ); do
    { read -r stat <"${file%environ}stat"; } 2>/dev/null || continue
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    (($4 > 1)) && printf ' %s ' "$4"
  done
}

# Print "pid name" for each process in the sessions $1.
members() {
  local pid session name
  [[ $1 ]] || return 0
  list_processes | while read -r pid session name; do
    [[ $1 == *" $session "* ]] && echo "$pid $name"
  done
}

signal_members() {
  local pid name
  members "$2" | while read -r pid name; do
    # shellcheck disable=SC2053
    [[ $name == ${3:-*} ]] && kill "-$1" "$pid" 2>/dev/null
  done
}

# Wait up to $2 tenths of a second until the sessions $1 hold no process named like $3.
await_members() {
  local tenths
  for ((tenths = 0; tenths < $2; tenths++)); do
    [[ $(members "$1") == *[0-9]\ ${3:-*} ]] || return 0
    sleep 0.1
  done
  return 1
}

# End the sessions that have the mark $1, allowing $2 tenths of a second for a clean exit.
end_marked() {
  local sessions
  sessions=$(marked_sessions "$1")
  [[ $sessions ]] || return 0
  # The raylet goes first, so that it can tell the GCS; else Ray lists it for another 15 s.
  signal_members TERM "$sessions" raylet
  await_members "$sessions" "$2" 'raylet*'
  signal_members TERM "$sessions"
  await_members "$sessions" 5 && [[ ! $(marked_sessions "$1") ]] && return 0
  sessions+=$(marked_sessions "$1")
  signal_members KILL "$sessions"
  await_members "$sessions" 10 && return 0
  signal_members KILL "$sessions"
  await_members "$sessions" 100
}

# Print the pids of this user's Ray processes that belong to no node of this cluster. With
# "servers", only the raylet and the GCS: the rest can be leftovers, and drivers look like it.
foreign_ray() {
  local ours pid session name
  ours=$(marked_sessions "RAYHERD_NODE=${mark%/*}/[^/]*")
  list_processes | while read -r pid session name; do
    [[ -O /proc/$pid && $ours != *" $session "* ]] || continue
    case $name in
    raylet | gcs_server) echo "$pid" ;;
    ray::* | ray-dashboard*) [[ $1 == servers ]] || echo "$pid" ;;
    *)
      [[ $1 != servers ]] &&
        grep -qsazE '/ray/(autoscaler|dashboard|_private)/.*\.py$|^ray\.util\.client\.server$' \
          "/proc/$pid/cmdline" && echo "$pid"
      ;;
    esac
  done
}

# Ray's own autoscaler, started by a command into which --no-monitor could not be put.
end_ray_monitor() {
  local pid name
  members "$(marked_sessions "RAYHERD_NODE=$mark")" | while read -r pid name; do
    grep -qsazE '/ray/autoscaler/.*monitor\.py$' "/proc/$pid/cmdline" && kill -KILL "$pid"
  done
  return 0
}

report_processes() {
  local pid name word
  members "$(marked_sessions "RAYHERD_NODE=$mark")" | while read -r pid name; do
    echo "rayherd:process yes"
    [[ $name == gcs_server ]] || continue
    while read -r -d '' word; do
      [[ $word == --gcs_server_port=* ]] && echo "rayherd:gcs_port ${word#*=}"
    done <"/proc/$pid/cmdline"
  done
}

# Sizes and times of the files under the given paths, as one checksum.
report_synced_files() {
  cd 2>/dev/null || return
  echo "rayherd:synced_files $(find -H "$@" ! -type d -printf '%p %s %T@\n' 2>/dev/null | sort | cksum)"
}
