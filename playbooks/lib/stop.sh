# shellcheck shell=bash disable=SC2154
# Stopping a node. Unlike `ray stop`, this ends only what the node's start commands left running.

# For rayherd_processes.
stop_processes() {
  local marked unmarked pattern="RAYHERD_NODE=$mark" when=always
  [[ $scope != cluster ]] || pattern="RAYHERD_NODE=${mark%/*}/[^/]*"
  [[ $scope != host ]] || pattern="RAYHERD_\(NODE=$mark\|HOST=$host_mark\)" when=if_running
  if find_marked "$pattern" || find_unmarked_ray || [[ -e $folder/left ]]; then changed; fi
  [[ ! $check ]] || return 0
  [[ ! $take_over ]] || end_foreign_ray
  stop_node "$pattern" "$grace" $when
  [[ $scope == host ]] || forget_ray_address "$(print_head_ip)"
  # The node may have had a container that the cluster file no longer names.
  [[ $scope != host || $engine ]] || each_container remove_if_not none ||
    fail "its old container could not be removed"
}

# forget_ray_address HEAD. Ray notes its head in a file, which then no other user's Ray can write.
forget_ray_address() {
  local file=/tmp/ray/ray_current_cluster address
  [[ -O $file ]] && address=$(<"$file") || return 0
  [[ $address == "$1":* || $address == 127.0.0.2:* ]] || return 0
  grep -qszxF -f <(echo "--gcs-address=$address") /proc/[0-9]*/cmdline || rm -f "$file"
}

print_head_ip() (
  source "$folder/ray.env" 2>/dev/null && echo "$RAY_HEAD_IP"
)

# Whatever they do, the processes still have to go. So they get half of the time for a stop, and
# their failures are only logged.
run_stop_commands() {
  local number=0 command status trouble step=stop share=$(((stop_timeout + 2 * $# - 1) / (2 * $#)))
  local command_timeout=$((share < command_timeout ? share : command_timeout))
  for command; do try_command "stop command $((++number))" inside "$command"; done
}

# stop_node MARK GRACE always|if_running: run `stop_commands`, then end the processes whose
# environment matches MARK. The raylet gets GRACE seconds to tell the head that it is leaving.
stop_node() {
  local grace=$(($2 * 10))
  remove_stamps start
  if [[ ! $engine ]] || container_is_ours; then
    if ((${#stop_commands[@]})) && [[ $3 == always || $(inside report_processes) ]]; then
      run_stop_commands "${stop_commands[@]}"
    fi
    [[ ! $engine ]] || inside end_marked "$1" "$grace" ||
      fail "some processes in its container could not be ended"
  fi
  # Also with a container: the node may have run without one before.
  end_unmarked_ray "$grace"
  end_marked "$1" "$grace" || fail "some of its processes survive SIGKILL"
  [[ ! -e $folder/started && ! -e $folder/left ]] || rm -f "$folder"/{started,left}
}

# End Ray as a failure would, for `kill-random-node`. With "hard", it cannot tell the head.
kill_ray() { inside kill_node_processes "$1" && echo "rayherd:gone yes"; }

kill_node_processes() {
  local found
  find_node_processes
  [[ ! $1 ]] || ((${#found[@]} == 0)) || send_signal KILL "${found[@]%% *}"
  restart_wait=0 end_unmarked_ray 50
  end_marked "RAYHERD_NODE=$mark" 50
}
