# shellcheck shell=bash disable=SC2154
# Finding and ending a node's processes. Needs bash, grep and /proc; also runs inside containers.
#
# Start commands carry RAYHERD_NODE in their environment, each in a session of its own. Ray's
# workers overwrite their environment but keep the session, so a node is the sessions in which
# some process has the mark.

# Set `marked` to the sessions that hold a process whose environment has an entry matching $1.
find_marked() {
  local file stat
  marked=''
  # shellcheck disable=SC2013
  for file in $(exec grep -lzxs -e "${1//./\\.}" /proc/[0-9]*/environ); do
    { read -r stat <"${file%environ}stat"; } 2>/dev/null || continue
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    (($4 > 1)) && marked+=" $4 "
  done
  [[ $marked ]]
}

# Set `found` to "pid session name" for each live process in the sessions $1, or "all", whose name
# is like $2. A variable, as a fork costs more than the search.
find_members() {
  local sessions=$1 like=${2:-*} file stat name
  found=()
  [[ $sessions ]] || return 0
  for file in /proc/[0-9]*/stat; do
    { read -r stat <"$file"; } 2>/dev/null || continue
    name=${stat#*(} name=${name%)*}
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    # shellcheck disable=SC2053
    [[ $1 != Z && $name == $like && ($sessions == all || $sessions == *" $4 "*) ]] &&
      found+=("${stat%% *} $4 $name")
  done
  return 0
}

# signal_members SIGNAL SESSIONS [NAME]
signal_members() {
  local found
  find_members "$2" "${3:-}"
  ((${#found[@]} == 0)) || kill "-$1" "${found[@]%% *}" 2>/dev/null
}

# Wait up to $2 tenths of a second until the sessions $1 hold no process named like $3.
await_members() {
  local tenths found
  for ((tenths = 0; tenths < $2; tenths++)); do
    find_members "$1" "${3:-}"
    ((${#found[@]})) || return 0
    sleep 0.1
  done
  return 1
}

# End the sessions that have the mark $1, allowing $2 tenths of a second for a clean exit.
end_marked() {
  local marked sessions
  find_marked "$1" || return 0
  sessions=$marked
  # The raylet goes first, so that it can tell the GCS; else Ray lists it for another 15 s.
  signal_members TERM "$sessions" raylet
  await_members "$sessions" "$2" raylet
  signal_members TERM "$sessions"
  await_members "$sessions" 5 && ! find_marked "$1" && return 0
  find_marked "$1" && sessions+=$marked
  signal_members KILL "$sessions"
  await_members "$sessions" 10 && return 0
  signal_members KILL "$sessions"
  await_members "$sessions" 100
}

# Set `foreign` to the pids of this user's Ray processes outside the sessions $1. With "servers",
# only the raylet and the GCS: the rest can be leftovers, and drivers look like it.
find_foreign_ray() {
  local found process pid name
  foreign=()
  find_members all
  for process in "${found[@]}"; do
    pid=${process%% *} process=${process#* } name=${process#* }
    [[ -O /proc/$pid && $1 != *" ${process%% *} "* ]] || continue
    case $name in
    raylet | gcs_server) foreign+=("$pid") ;;
    ray::* | ray-dashboard*) [[ $2 == servers ]] || foreign+=("$pid") ;;
    *)
      [[ $2 != servers ]] &&
        grep -qsazE '/ray/(autoscaler|dashboard|_private)/.*\.py$|^ray\.util\.client\.server$' \
          "/proc/$pid/cmdline" && foreign+=("$pid")
      ;;
    esac
  done
  ((${#foreign[@]}))
}

find_cluster_sessions() { find_marked "RAYHERD_NODE=${mark%/*}/[^/]*"; }

# Ray's own autoscaler, started by a command into which --no-monitor could not be put.
end_ray_monitor() {
  local marked found pid
  find_marked "RAYHERD_NODE=$mark"
  find_members "$marked"
  for pid in "${found[@]%% *}"; do
    grep -qsazE '/ray/autoscaler/.*monitor\.py$' "/proc/$pid/cmdline" && kill -KILL "$pid"
  done
  return 0
}

report_processes() {
  local marked found process word
  find_marked "RAYHERD_NODE=$mark"
  find_members "$marked"
  ((${#found[@]})) && echo "rayherd:process yes"
  for process in "${found[@]}"; do
    [[ $process == *" gcs_server" ]] || continue
    while read -r -d '' word; do
      [[ $word == --gcs_server_port=* ]] && echo "rayherd:gcs_port ${word#*=}"
    done <"/proc/${process%% *}/cmdline"
  done
}

# Sizes and times of the files under the given paths, as one checksum.
report_synced_files() {
  echo "rayherd:synced_files $(cd && find -H "$@" ! -type d -printf '%p %s %T@\n' 2>/dev/null | LC_ALL=C sort | cksum)"
}
