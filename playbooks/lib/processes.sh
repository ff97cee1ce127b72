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
  ((${#found[@]} == 0)) || send_signal "$1" "${found[@]%% *}"
}

# send_signal SIGNAL PID... What a command has started under sudo needs sudo again.
send_signal() {
  local signal=$1 pid
  shift
  kill "-$signal" "$@" 2>/dev/null
  for pid; do
    [[ -e /proc/$pid ]] && ! kill -0 "$pid" 2>/dev/null || continue
    sudo -n kill "-$signal" "$@" 2>/dev/null
    break
  done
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

find_cluster_sessions() { find_marked "RAYHERD_NODE=${mark%/*}/[^/]*"; }

# Whether the process $1 is part of Ray, going by its name $2 or else its command line.
is_ray() {
  [[ $2 == raylet || $2 == gcs_server || $2 == ray || $2 == ray::* || $2 == ray-dashboard* ]] ||
    grep -qsazE '/ray/(autoscaler|dashboard|_private)/.*\.py$|^ray\.util\.client\.server$' \
      "/proc/$1/cmdline"
}

# Set `value` to what follows $2 in the process's arguments, or in its environment.
find_entry() {
  local entry
  value=''
  while IFS= read -r -d '' entry; do
    [[ $entry == "$2"* ]] && value=${entry#"$2"} && return
  done 2>/dev/null <"/proc/$1"
  return 1
}

# Ray's own autoscaler, started by a command into which --no-monitor could not be put.
end_ray_monitor() {
  local found pid
  find_node_processes
  for pid in "${found[@]%% *}"; do
    grep -qsazE '/ray/autoscaler/.*monitor\.py$' "/proc/$pid/cmdline" && send_signal KILL "$pid"
  done
  return 0
}

# Set `found` to this node's processes.
find_node_processes() {
  local marked unmarked
  find_marked "RAYHERD_NODE=$mark"
  find_unmarked_ray
  find_members "$marked"
  found+=("${unmarked[@]}")
}

report_processes() {
  local found process value
  find_node_processes
  ((${#found[@]})) && echo "rayherd:process yes"
  for process in "${found[@]}"; do
    if [[ $process == *" gcs_server" ]]; then
      find_entry "${process%% *}/cmdline" --gcs_server_port= && echo "rayherd:gcs_port $value"
    elif [[ $process == *" raylet" ]]; then
      echo "rayherd:raylet yes"
      find_entry "${process%% *}/cmdline" --gcs-address= && echo "rayherd:joined $value"
      find_entry "${process%% *}/environ" RAY_HEAD_IP= && echo "rayherd:head_address $value"
    fi
  done
  return 0
}
