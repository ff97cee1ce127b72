# shellcheck shell=bash disable=SC2154
# The node's container, when the cluster file has a `docker:` section ($engine is then set).

# Call a function where Ray runs.
inside() {
  if [[ $engine ]]; then
    {
      declare -p mark
      declare -f
      printf '%q ' "$@"
    } | "$engine" exec -i "$container" bash -s 9>&-
  else
    "$@"
  fi
}

# Set `running`, `owner`, `its_settings`, `its_image` and `its_pid`. Fails if no container is seen.
inspect_container() {
  local label='|{{index .Config.Labels "rayherd.' fields
  local format="{{.State.Running}}${label}node\"}}${label}settings\"}}${label}image\"}}|{{.State.Pid}}"
  running='' owner='' its_settings='' its_image='' its_pid=''
  fields=$("$engine" container inspect --format "$format" "$container" 2>/dev/null 9>&-) &&
    IFS='|' read -r running owner its_settings its_image its_pid <<<"$fields"
}

container_is_ours() { inspect_container && [[ $running == true && $owner == "$mark" ]]; }

# The image's user may have another group than ours, and then the process's mark cannot be read.
is_in_our_container() {
  local cgroup
  [[ $engine ]] && container_is_ours && cgroup=$(<"/proc/$its_pid/cgroup") &&
    [[ $cgroup != "$(</proc/$$/cgroup)" && $cgroup == "$(<"/proc/$1/cgroup")" ]]
}

# Call "$@" with $engine and $container set to each container that the cluster has on this host.
# Each is on record, so it is found even if the cluster file no longer names it.
each_container() {
  local seen='' named="$engine $container" record engine container made boot output
  find_boot
  for record in "$folder/container" "${folder%/*}"/*/container ''; do
    if [[ $record ]]; then
      { read -r engine container made <"$record"; } 2>/dev/null || continue
    else
      engine=${named% *} container=${named#* } made=''
    fi
    [[ $engine && $seen != *"<$engine $container>"* ]] || continue
    if inspect_container; then
      seen+="<$engine $container>"
      [[ $owner != "${mark%/*}"/* ]] || "$@" || return
    elif [[ $made != "$boot" ]]; then
      # Initialization commands may have yet to install the engine, or to start it.
      [[ $record == "$folder/container" ]] || seen+="<$engine $container>"
    elif command -v "$engine" >/dev/null && ! output=$("$engine" ps --quiet 2>&1 9>&-); then
      echo "$engine does not answer: ${output//$'\n'/ }" >&2
      return 1
    fi
  done
}

report_container() { echo "rayherd:process container"; }

# Remove the container that was inspected last.
remove_container() {
  [[ $running == true ]] && inside end_marked "RAYHERD_NODE=$owner" 10
  # Its first process ignores SIGTERM, which podman's rm would wait 10 s for.
  "$engine" kill "$container" >/dev/null 2>&1 9>&-
  "$engine" rm -f "$container" >/dev/null 2>&1 9>&-
  ! inspect_container && "$engine" ps --quiet >/dev/null 9>&-
}

# The name of the node's volume $1.
volume_name() { echo "rayherd-${mark//\//-}-$1"; }

# Remove a container of this node's unless it is "$1", the one that the cluster file names.
remove_if_not() { [[ $owner != "$mark" || "$engine $container" == "$1" ]] || remove_container; }

# report_image TAG SETTINGS pull|local|"": the image that the node's container runs, and the one
# that its tag stands for now. Each is named as its registry does, or else by its id.
report_image() {
  local now
  container_is_ours && [[ $its_settings == "$2" ]] || return 0
  echo "rayherd:runs $(name_image "$its_image" "$1")"
  [[ $3 == local ]] || { [[ $3 ]] && "$engine" pull "$1" >/dev/null 2>&1; } || return 0
  now=$("$engine" image inspect --format '{{.Id}}' "$1" 2>/dev/null) || return 0
  [[ $now == "$its_image" ]] || echo "rayherd:moved $(name_image "$now" "$1")"
}

name_image() {
  local name repository=${2%@*}
  [[ ${repository##*/} != *:* ]] || repository=${repository%:*}
  for name in $("$engine" image inspect --format '{{range .RepoDigests}}{{.}} {{end}}' "$1"); do
    [[ $name != *"$repository"@* || $name == localhost/* ]] || { echo "@${name#*@}" && return; }
  done
  echo "$1"
}
