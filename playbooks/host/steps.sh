# shellcheck shell=bash disable=SC2154
# The steps that playbooks call as `{{ rayherd_run }} STEP`.

# One step at a time runs on a host. One that a lost connection left behind is ended.
take_host() {
  local holder
  exec 9>>"$folder/lock"
  if ! flock -n 9; then
    read -r holder <"$folder/lock" && kill -TERM "$holder" 2>/dev/null
    flock -w 30 9 || fail prepare "an earlier step (process $holder) is still running"
  fi
  echo $$ >"$folder/lock"
  trap 'end_command; rm -f "$script" "$folder"/output.*; exit 1' HUP INT TERM PIPE
}

# Stamp the named parts as done, if this job was to do them.
record() {
  local part wanted boot
  find_boot
  for part; do
    wanted=wanted_$part
    [[ ${!wanted+set} ]] && echo "$boot ${!wanted}" >"$folder/stamp.$part"
  done
  return 0
}

# End the processes that have the mark $2. With "always", run the stop commands even without any.
stop_ray() {
  [[ ! -e $folder/stamp.start ]] || rm -f "$folder/stamp.start"
  if [[ ! $engine ]] || container_is_ours; then
    if ((${#stop_commands[@]})) && [[ $1 == always || $(inside report_processes) ]]; then
      # Whatever they do, the processes still have to go.
      command_timeout=$stop_command_timeout run_commands try_command stop "${stop_commands[@]}"
    fi
    [[ ! $engine ]] || inside end_marked "$2" "$grace" ||
      fail stop "some processes in its container could not be ended"
  fi
  # Also with a container: the node may have run without one before.
  end_marked "$2" "$grace" || fail stop "some of its processes survive SIGKILL"
}

# Runs when the script arrives. Without its own script, an earlier job can do nothing more.
step_begin() {
  local part wanted file stale=() present=()
  for part in mounts synced_files setup setup_mounts; do
    wanted=wanted_$part
    [[ ${!wanted+set} ]] && stale+=("$folder/stamp.$part")
  done
  [[ $restarts ]] && stale+=("$folder/down")
  for file in "${stale[@]}" "$folder"/{run,output}.*; do
    [[ -e $file && ! $file -ef $script ]] && present+=("$file")
  done
  ((${#present[@]} == 0)) || rm -f "${present[@]}" && echo "rayherd:begun yes"
}

step_initialize() {
  record mounts
  run_command initialization "$1" host "${initialization_commands[$1 - 1]}"
}

step_container() { run_container; }

step_setup() {
  record mounts synced_files
  run_commands run_command setup "${setup_commands[@]}"
}

end_foreign_ray() {
  local marked foreign
  find_cluster_sessions
  find_foreign_ray "$marked" servers || return 0
  find_foreign_ray "$marked" all && kill -KILL "${foreign[@]}" 2>/dev/null
  sleep 0.5
}

step_start() {
  record mounts synced_files setup setup_mounts
  [[ ! $engine ]] || container_is_ours ||
    fail start "its container is not running: run \`rayherd up\` without --restart-only"
  [[ ! $take_over ]] || end_foreign_ray
  # By the host's mark, which the nodes that this host was before have too.
  stop_ray if-running "RAYHERD_\(NODE=$mark\|HOST=$host_mark\)"
  [[ $engine ]] || each_container remove_if_not none ||
    fail start "its old container could not be removed"
  if [[ $head_port ]] && ! port_is_open "$head_address" "$head_port"; then
    fail start "cannot connect to the head (worker -> head, TCP $head_address:$head_port). Is a firewall in the way?"
  fi
  if [[ $token ]]; then
    write_token || fail start "cannot write ~/.ray/auth_token"
    [[ ! $engine ]] || { declare -p token && declare -f write_token && echo write_token; } |
      "$engine" exec -i "$container" bash -s 9>&- ||
      fail start "cannot write ~/.ray/auth_token in its container"
  fi
  run_commands run_command start "${start_commands[@]}"
  [[ ! $is_head ]] || inside end_ray_monitor
}

write_token() {
  local old new=~/.ray/.token.$HOSTNAME.$$.$RANDOM
  { read -r old <~/.ray/auth_token; } 2>/dev/null
  [[ $old == "$token" ]] && return
  # By rename, as hosts may share this home folder.
  (umask 077 && set -C && { [[ -d ~/.ray ]] || mkdir -p ~/.ray; } &&
    printf %s "$token" >"$new" && exec mv -f "$new" ~/.ray/auth_token)
}

step_stop() {
  local leaving=$mark
  [[ $final ]] && leaving="${mark%/*}/[^/]*"
  stop_ray always "RAYHERD_NODE=$leaving"
  [[ ! -e $folder/container ]] || rm -f "$folder"/stamp.{setup,setup_mounts,synced_files}
  each_container remove_if_leaving || fail stop "its container could not be removed"
  [[ ! -e $folder/container ]] || rm -f "$folder/container"
  if [[ $final ]]; then
    rm -f "$folder"/stamp.*
    : >"$folder/down"
  fi
}

step_finish() {
  record mounts synced_files setup setup_mounts start
  step_abandon && echo "rayherd:finished yes"
}

step_abandon() {
  rm -f "$script" "$folder"/output.*
  report_facts
}

# run_step [--last=STEP] STEP [NUMBER], or "setup start" for both. The last step also finishes.
run_step() {
  local last=''
  script=${BASH_SOURCE[0]}
  [[ $1 == --last=* ]] && last=${1#*=} && shift
  cd || exit
  take_host
  if [[ $* == 'setup start' ]]; then step_setup && shift || exit; fi
  "step_$1" "${@:2}" || exit
  [[ $1 != "$last" ]] || step_finish
}
