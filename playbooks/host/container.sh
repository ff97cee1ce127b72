# shellcheck shell=bash disable=SC2154
# The node's container, when the cluster file has a `docker:` section ($engine is then set).

# Call a function of processes.sh where Ray runs.
inside() {
  if [[ $engine ]]; then
    {
      declare -p mark
      declare -f
      printf '%q ' "$@"
    } | "$engine" exec -i "$container" bash -s
  else
    ("$@")
  fi
}

container_field() { "$engine" container inspect --format "$1" "$container" 2>/dev/null; }

container_label() { container_field "{{index .Config.Labels \"rayherd.$1\"}}"; }

container_is_ours() {
  [[ $(container_field '{{.State.Running}}') == true && $(container_label node) == "$mark" ]]
}

remove_container() {
  [[ $engine && $(container_label node) == "$mark" ]] || return 0
  rm -f "$folder"/stamp.{setup,setup_mounts,synced_files}
  discard_container
}

discard_container() {
  # Its first process ignores SIGTERM, which podman's rm would wait 10 s for.
  "$engine" kill "$container" >/dev/null 2>&1
  "$engine" rm -f "$container" >/dev/null 2>&1
  ! container_field '{{.Id}}' >/dev/null
}

# Make sure that the container runs, with the wanted image and options.
run_container() {
  local image_id
  if [[ ! $restarts ]]; then
    container_is_ours && [[ $(container_label settings) == "$container_settings" ]] && return
    fail container "the container must be replaced, which restarts Ray: run \`rayherd up\`"
  fi
  command -v "$engine" >/dev/null || fail container "$engine is not installed"
  if [[ $pull ]] || ! "$engine" image inspect "$image" >/dev/null 2>&1; then
    run_command container 0 host "$engine pull $(printf %q "$image")"
  fi
  image_id=$("$engine" image inspect --format '{{.Id}}' "$image")
  container_is_ours && [[ $(container_label settings) == "$container_settings" &&
  $(container_label image) == "$image_id" ]] && return
  if container_field '{{.Id}}' >/dev/null; then
    [[ $(container_label node) == "$mark" || $take_over ]] ||
      fail container "a container named $container, not this cluster's, exists: rename one, or use \`up --take-over\`"
    container_is_ours && inside end_marked "RAYHERD_NODE=$mark" "$grace"
    discard_container || fail container "the old container could not be removed"
  fi
  rm -f "$folder"/stamp.{setup,setup_mounts,synced_files,start}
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
      [[ $home ]] || home=$(eval "$engine run --rm --network host $run_options" '--entrypoint printenv "$image" HOME')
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
  run_command container 0 host \
    "$engine $(printf '%q ' "${arguments[@]}") $run_options $(printf %q "$image") bash"
}
