# shellcheck shell=bash disable=SC2154
# The node's container, when the cluster file has a `docker:` section ($engine is then set).

# Call a function of processes.sh where Ray runs.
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

# Set `running`, `owner`, `its_settings` and `its_image`. Fails if no container is seen.
look_at_container() {
  local label='|{{index .Config.Labels "rayherd.' fields
  local format="{{.State.Running}}${label}node\"}}${label}settings\"}}${label}image\"}}"
  running='' owner='' its_settings='' its_image=''
  fields=$("$engine" container inspect --format "$format" "$container" 2>/dev/null 9>&-) &&
    IFS='|' read -r running owner its_settings its_image <<<"$fields"
}

container_is_ours() { look_at_container && [[ $running == true && $owner == "$mark" ]]; }

# Call "$@" with $engine and $container set to each container that the cluster has on this host.
# Each is on record, so it is found even if the cluster file no longer names it.
each_container() {
  local seen='' named="$engine $container" record engine container made boot said
  find_boot
  for record in "$folder/container" "${folder%/*}"/*/container ''; do
    if [[ $record ]]; then
      { read -r engine container made <"$record"; } 2>/dev/null || continue
    else
      engine=${named% *} container=${named#* } made=''
    fi
    [[ $engine && $seen != *"<$engine $container>"* ]] || continue
    if look_at_container; then
      seen+="<$engine $container>"
      [[ $owner != "${mark%/*}"/* ]] || "$@" || return
    elif [[ $made != "$boot" ]]; then
      # Initialization commands may have yet to install the engine, or to start it.
      [[ $record == "$folder/container" ]] || seen+="<$engine $container>"
    elif command -v "$engine" >/dev/null && ! said=$("$engine" ps --quiet 2>&1 9>&-); then
      echo "$engine does not answer: ${said//$'\n'/ }" >&2
      return 1
    fi
  done
}

report_container() { echo "rayherd:process container"; }

# Remove the container that was looked at last.
remove_container() {
  [[ $running == true ]] && inside end_marked "RAYHERD_NODE=$owner" "$grace"
  # Its first process ignores SIGTERM, which podman's rm would wait 10 s for.
  "$engine" kill "$container" >/dev/null 2>&1 9>&-
  "$engine" rm -f "$container" >/dev/null 2>&1 9>&-
  ! look_at_container && "$engine" ps --quiet >/dev/null 9>&-
}

# Remove this node's container, and on `down` any other of the cluster's.
remove_if_leaving() { [[ ! $final && $owner != "$mark" ]] || remove_container; }

# Remove a container of this node's unless it is "$1", the one that the cluster file names.
remove_if_not() { [[ $owner != "$mark" || "$engine $container" == "$1" ]] || remove_container; }

# Make sure that the container runs, with the wanted image and options.
run_container() {
  local image_id boot
  if [[ ! $restarts ]]; then
    container_is_ours && [[ $its_settings == "$container_settings" ]] && return
    fail container "the container must be replaced, which restarts Ray: run \`rayherd up\`"
  fi
  command -v "$engine" >/dev/null || fail container "$engine is not installed"
  if [[ $pull ]] || ! "$engine" image inspect "$image" >/dev/null 2>&1 9>&-; then
    doing="$engine pull" run_command container 0 host "$engine pull $(printf %q "$image")"
  fi
  image_id=$("$engine" image inspect --format '{{.Id}}' "$image" 9>&-)
  container_is_ours && [[ $its_settings == "$container_settings" && $its_image == "$image_id" ]] &&
    return
  if [[ $running ]]; then
    [[ $owner == "${mark%/*}"/* || $take_over ]] ||
      fail container "a container named $container, not this cluster's, exists: rename one, or use \`up --take-over\`"
    remove_container || fail container "the old container could not be removed"
  fi
  each_container remove_if_not "$engine $container" ||
    fail container "the old container could not be removed"
  rm -f "$folder"/stamp.{setup,setup_mounts,synced_files,start}
  find_boot
  echo "$engine $container $boot" >"$folder/container"
  create_container "$image_id"
}

create_container() {
  local arguments=(run --detach --interactive --name "$container" --network host) home='' target i
  arguments+=(--label "rayherd.node=$mark" --label "rayherd.image=$1")
  arguments+=(--label "rayherd.settings=$container_settings" -e LC_ALL=C.UTF-8 -e LANG=C.UTF-8)
  for i in "${!bind_targets[@]}"; do
    target=${bind_targets[i]}
    if [[ $target != /* ]]; then
      # shellcheck disable=SC2016
      [[ $home ]] || home=$(eval "$engine run --rm --network host $run_options" '--entrypoint printenv "$image" HOME' 9>&-)
      target=${home:-/root}/$target
    fi
    arguments+=(--volume "$folder/${bind_sources[i]}:$target")
  done
  if [[ $size_shm ]]; then
    # Ray wants 30% of the free memory for its object store, up to 200 GB; a tenth more is slack.
    read -r _ i _ < <(grep MemAvailable /proc/meminfo)
    arguments+=(--shm-size "$((i * 33 / 100 < 220000000 ? i * 33 / 100 : 220000000))k")
  fi
  if [[ $detect_gpus ]] && nvidia-smi >/dev/null 2>&1; then
    if [[ $engine == podman ]]; then
      grep -qs nvidia.com/gpu /etc/cdi/* /var/run/cdi/* && arguments+=(--device nvidia.com/gpu=all)
    elif [[ $("$engine" info --format '{{.Runtimes}}') == *nvidia* ]]; then
      arguments+=(--runtime nvidia)
    fi
  fi
  # The options are shell text, as they are in Ray: $(pwd) in them is meant to expand.
  doing="$engine run" run_command container 0 host \
    "$engine $(printf '%q ' "${arguments[@]}") $run_options $(printf %q "$image") bash"
}
