# shellcheck shell=bash disable=SC2154
# The inside of the module container_run.

run_container() {
  local image_id boot volume hint='' arguments=(run --detach --interactive --name "$container" --network host)
  if [[ ! $may_replace ]]; then
    container_is_ours && [[ $its_settings == "$settings" ]] && return
    fail "the container must be replaced, which restarts Ray: run \`rayherd up\`"
  fi
  command -v "$engine" >/dev/null || fail "$engine is not installed"
  if [[ $digest ]] && { [[ $pull ]] || ! "$engine" image inspect "$image" >/dev/null 2>&1 9>&-; }; then
    image=$digest pull=''
  fi
  if [[ $pull ]] || ! "$engine" image inspect "$image" >/dev/null 2>&1 9>&-; then
    run_on_host "$engine pull" "$engine pull $(printf %q "$image")"
  fi
  image_id=$("$engine" image inspect --format '{{.Id}}' "$image" 9>&-)
  container_is_ours && [[ $its_settings == "$settings" && $its_image == "$image_id" ]] && return

  changed
  remove_old_containers
  remove_stamps setup synced_files start
  find_boot
  write_file container "$engine $container $boot"$'\n'
  arguments+=(--label "rayherd.node=$mark" --label "rayherd.image=$image_id")
  arguments+=(--label "rayherd.settings=$settings" -e LC_ALL=C.UTF-8 -e LANG=C.UTF-8)
  for volume in "${volumes[@]}"; do arguments+=(--volume "$(volume_name "$volume")"); done
  add_mounts
  add_hardware
  # The options are shell text, as in Ray: $(pwd) in them is meant to expand.
  run_on_host "$engine run$hint" "$engine $(printf '%q ' "${arguments[@]}") $run_options $(printf %q "$image") bash"
  for volume in "${volumes[@]}"; do
    "$engine" exec -u 0 "$container" chmod 777 "${volume#*:}" 9>&- || fail "its volume cannot be opened"
  done
}

remove_old_containers() {
  if [[ $running ]]; then
    [[ $take_over || $owner == "${mark%/*}"/* ]] ||
      fail "a container named $container, not this cluster's, exists: rename one, or use \`up --take-over\`"
    remove_container || fail "the old container could not be removed"
  fi
  each_container remove_if_not "$engine $container" || fail "the old container could not be removed"
}

# They were copied to the host. A relative target starts at the image's home folder.
add_mounts() {
  local mount target its_home=''
  for mount in "${mounts[@]}"; do
    target=${mount#*:}
    if [[ $target != /* ]]; then
      [[ $its_home ]] || its_home=$(eval "$engine run --rm --network host $run_options" '--entrypoint printenv "$image" HOME' 9>&-)
      target=${its_home:=/root}/$target
    fi
    arguments+=(--volume "$home/${mount%%:*}:$target")
  done
  ((${#mounts[@]} == 0)) || [[ $engine == podman || $(stat -f -c %T "$folder") != nfs ]] ||
    hint=" (its mounts are on NFS, where root_squash can keep the daemon out of $folder)"
}

add_hardware() {
  local free_kb shm_kb _
  read -r _ free_kb _ < <(grep MemAvailable /proc/meminfo)
  shm_kb=$((free_kb * shm_percent / 100))
  ((shm_kb == 0)) || arguments+=(--shm-size "$((shm_kb < shm_max_kb ? shm_kb : shm_max_kb))k")
  [[ $detect_gpus ]] && nvidia-smi >/dev/null 2>&1 || return 0
  if [[ $engine == podman ]]; then
    grep -qs nvidia.com/gpu /etc/cdi/* /var/run/cdi/* && arguments+=(--device nvidia.com/gpu=all)
  elif [[ $("$engine" info --format '{{.Runtimes}}') == *nvidia* ]]; then
    arguments+=(--runtime nvidia)
  fi
}
