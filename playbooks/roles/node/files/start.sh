# shellcheck shell=bash disable=SC2154
# Parts of a start. roles/ray_start/templates/start.sh.j2 puts them in order.

# check_drop_ins ROLE=True|False...: whether this node uses each role that leaves a drop-in.
check_drop_ins() {
  local role
  for role; do
    if [[ $role == *=True ]]; then require_drop_in "${role%=*}"; else unused_drop_ins+=("${role%=*}"); fi
  done
}

# Also if the host was another node of this cluster then.
end_earlier_start() {
  local role grace=5
  # A head's raylet has no one to tell that it is leaving.
  [[ ! $is_head ]] || grace=1
  [[ ! -e $folder/down ]] || rm -f "$folder/down"
  [[ ! $engine ]] || container_is_ours ||
    fail "its container is not running: run \`rayherd up\` without --restart-only"
  stop_node "RAYHERD_\(NODE=$mark\|HOST=$host_mark\)" $grace if_running
  [[ $engine ]] || each_container remove_if_not none || fail "its old container could not be removed"
  # Only now, as the stop commands may have needed them.
  for role in "${unused_drop_ins[@]}"; do remove_drop_in "$role"; done
}

# A head that was started in the background has yet to open its port.
check_route_to_head() {
  local give_up=$((SECONDS + join_timeout)) began
  [[ ! $is_head && $head_port ]] || return 0
  until began=$SECONDS && port_is_open "$head" "$head_port"; do
    ((SECONDS - began < 3)) ||
      fail "cannot connect to the head (worker -> head, TCP $head:$head_port). Is a firewall in the way?"
    ((SECONDS < give_up)) ||
      fail "cannot connect to the head (worker -> head, TCP $head:$head_port). Nothing listens there, or a firewall refuses it"
    sleep 0.2
  done
}

before_each() { prelude+=$1$'\n'; }

use_ray_env() { prelude="set -a"$'\n'$(<"$folder/ray.env")$'\nset +a\n'; }

# run_start_commands GCS_PORT COMMAND...
run_start_commands() {
  # A Ray that is started under sudo or as a service shows no mark, and is known by its GCS.
  local gcs="*$head*:${head_port:-$1}" before_a_port='RAY_HEAD_IP[}"]*:[0-9$]'
  [[ ! $is_head ]] || gcs="*:$1"
  shift
  # There, an IPv6 address needs brackets.
  # shellcheck disable=SC2016
  [[ $head != *:* || ! $* =~ $before_a_port ]] || before_each 'RAY_HEAD_IP=[$RAY_HEAD_IP]'
  note_start $((command_timeout * $#)) "$gcs"
  if [[ -e $folder/gcs/path ]]; then
    run_with_gcs_store "$@"
  else
    run_commands "$@"
  fi
  note_start "$join_timeout" "$gcs"
  [[ ! $is_head ]] || inside end_ray_monitor
  note_what_runs
  note_baseline
  inside note_session
}

# rayherd 0.1 kept the token in Ray's own file.
report_token() {
  local file=$folder/token
  [[ -e $file || $stamp_format == 3 ]] || file=~/.ray/auth_token
  echo "rayherd:token $(<"$file")"
}

# install_token DEFAULT_MODE. A mode that the login scripts set counts, and ray.env's outranks both.
install_token() {
  local text="export RAY_AUTH_MODE=\${RAY_AUTH_MODE:-$1}"
  if [[ $token ]]; then
    share_file token "$token"
    text+=$'\n'"unset RAY_AUTH_TOKEN; export RAY_AUTH_TOKEN_PATH=~/.rayherd/$mark/token"
  fi
  write_drop_in auth "$text"
}

# What `source ~/.rayherd/CLUSTER/activate` reads, on the host and in the container.
install_activation() {
  share_file activate "$(<"$folder/activate.sh")"$'\n'"$(cat "$folder"/env.d/*.sh)"$'\n'
  share_file ../activate "$(<"$folder/cluster_activate.sh")"$'\n'
  rm -f "$folder"/{,cluster_}activate.sh
}

# Remember what the start commands have left running, so that its death can be noticed.
note_what_runs() {
  local found
  if [[ $engine ]]; then found=(container); else find_node_processes; fi
  if [[ "${found[*]} " == *" raylet "* ]]; then
    echo raylet >"$folder/left"
    check_that_ray_outlives_the_login "${found[@]}"
  elif ((${#found[@]})); then
    echo process >"$folder/left"
  fi
}

check_that_ray_outlives_the_login() {
  local process settings=(/etc/systemd/logind.conf /etc/systemd/logind.conf.d/*.conf)
  ((EUID)) || return 0
  for process; do
    [[ $process == *" raylet" ]] && grep -qs '/session-.*\.scope' "/proc/${process%% *}/cgroup" || continue
    grep -hsE '^\s*KillUserProcesses\s*=' "${settings[@]}" | tail -n 1 | grep -qiE '=\s*(yes|true|on|1)' &&
      ! grep -qsE "^\s*KillExcludeUsers\s*=(.*\s)?$(id -un)(\s|\$)" "${settings[@]}" &&
      fail "systemd would end Ray when this login ends (KillUserProcesses=yes). Add $(id -un) to KillExcludeUsers in /etc/systemd/logind.conf"
  done
  return 0
}

# Only sessions that are on this list are ever pruned. Ray leaves applications' code open to all.
note_session() {
  local found process value list=~/.rayherd/$mark/sessions
  find_node_processes
  for process in "${found[@]}"; do
    [[ $process == *" raylet" ]] && find_entry "${process%% *}/cmdline" --session_dir= || continue
    grep -qsxF -e "$value" "$list" || echo "$value" >>"$list"
    chmod go= "$value/runtime_resources"
  done 2>/dev/null
  return 0
}
