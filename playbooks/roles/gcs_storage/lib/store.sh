# shellcheck shell=bash disable=SC2154
# The GCS's stored state. $folder/gcs holds notes about it and, without a container, the store.
#
# A store that is given up is never reused: the next one gets a new name. So a GCS that still runs
# is not disturbed, and a message in an old log cannot be taken for news of the new store.

# Set `root` to the folder of the stores where Ray runs, and `store` to the one in use.
find_gcs_store() {
  root=$folder store=gcs/db
  [[ ! $engine ]] || root=/var/lib/rayherd
  { read -r store <"$folder/gcs/store"; } 2>/dev/null
  store=$root/$store
}

# leave_gcs_store keep|remove
leave_gcs_store() {
  local root store name
  find_gcs_store
  name=$(date +%Y%m%d-%H%M%S)-$RANDOM
  if [[ $1 == keep ]]; then
    inside mv -T "$store" "$root/gcs.damaged-$name" || fail "the GCS's damaged store cannot be set aside"
    echo "$root/gcs.damaged-$name" >>"$folder/gcs/set-aside"
    echo "  The GCS's store is damaged. It is kept in $root/gcs.damaged-$name, and Ray starts fresh."
  else
    inside rm -rf "$store"
  fi
  write_file gcs/store "gcs/db-$name"$'\n'
}

# gcs_store_is_damaged STORE LOG_FOLDER OUTPUT. Only RocksDB's own verdict on this store is proof.
gcs_store_is_damaged() {
  [[ -d $1 ]] || return
  # Ray keeps the session's name in a file beside the database, and needs both or neither.
  compgen -G "$1/*/CURRENT" >/dev/null && ! grep -qs ^session_ "$1/session_name" && return
  { echo "$3" && cat "$2"/gcs_server*.err 2>/dev/null; } | grep -aF -e "$1/" |
    grep -qaE 'RocksDB.*: (Corruption|IO error: No such file)|RocksDB job counter is corrupt'
}

# Print the version of the Ray that the program $1 belongs to. Starting it would take a second.
print_ray_version() {
  local program found
  program=$(readlink -f "$(type -P "$1")") || return 0
  found=("${program%/*}"/../lib/python3*/*-packages/ray-*.dist-info)
  [[ -d ${found[0]} ]] || found=("-$("$1" --version 2>/dev/null | sed -n 's/.*version //p')")
  found=("${found[0]%.dist-info}")
  echo "ray-version=${found[0]##*-}"
}

# Set `version` to that of $program where Ray runs; empty if that cannot be told.
find_ray_version() {
  local text='' status trouble is_ours=yes
  version=$(try_command version inside "$(declare -f print_ray_version); print_ray_version $program")
  [[ $version =~ ray-version=([0-9][^[:space:]]*) ]] && version=${BASH_REMATCH[1]} || version=''
}

# For gcs_storage_store. It leaves what the start commands need in start.d.
choose_gcs_store() {
  case $place in
  memory) clear_gcs_storage ;;
  redis)
    changed
    rm -f "$folder"/gcs/{path,unsupported}
    write_file gcs_storage.sh "$redis_settings"
    write_file start.d/gcs_storage.sh "$redis_settings"
    [[ ! -e $folder/gcs_storage.stale ]] || write_file start.d/gcs_fresh.once.sh 'export RAYHERD_GCS_ACTION=fresh'
    rm -f "$folder/gcs_storage.stale"
    ;;
  disk)
    changed
    rm -f "$folder/gcs_storage.sh"
    check_store_on_disk
    write_file gcs/path "${required:+required} ${as_flag:+flag}"
    point_at_store
    ;;
  esac
}

check_store_on_disk() {
  local root store logs version='' stored_by=''
  [[ ! $program ]] || find_ray_version
  if [[ $version ]] && ! printf '%s\n' "$oldest_ray" "$version" | sort -VC; then
    [[ ! $required ]] || fail "gcs_storage: disk needs Ray $oldest_ray or later; this is $version"
    write_file gcs/unsupported ''
  elif [[ $version || $required ]]; then
    rm -f "$folder/gcs/unsupported"
  fi
  # Ray does not promise to read what another version has stored.
  { read -r stored_by <"$folder/gcs/ray"; } 2>/dev/null
  [[ ! $version || ! $stored_by || $version == "$stored_by" ]] || leave_gcs_store remove
  write_file gcs/ray "${version:-$stored_by}"$'\n'
  find_gcs_store && find_log_folder
  ! inside gcs_store_is_damaged "$store" "$logs" '' || leave_gcs_store keep
}

point_at_store() {
  local root store line
  find_gcs_store
  if [[ -e $folder/gcs/unsupported ]]; then
    line=''
  # As a flag it is not inherited, so a job that starts a Ray of its own does not open this store.
  elif [[ $(<"$folder/gcs/path") == *flag && $store =~ ^[[:alnum:]/_.@+-]+$ ]]; then
    line="RAYHERD_START_FLAGS+=' --system-config={\"gcs_storage\":\"rocksdb\",\"gcs_storage_path\":\"$store\"}'"
  else
    line="export RAY_gcs_storage=rocksdb RAY_gcs_storage_path=$(printf %q "$store")"
  fi
  write_file start.d/gcs_storage.sh "$line"
}

# After a start that has failed with `output`. It reports a change only if the store was at fault.
replace_gcs_store() {
  local root store logs
  [[ $is_head && -e $folder/gcs/path && ! -e $folder/gcs/unsupported ]] || return 0
  find_gcs_store && find_log_folder
  if inside gcs_store_is_damaged "$store" "$logs" "$output"; then
    leave_gcs_store keep
  elif [[ $output =~ Unsupported\ GCS\ storage|config\ parameter\ gcs_storage_path ]]; then
    [[ $(<"$folder/gcs/path") != required* ]] || return 0
    write_file gcs/unsupported ''
  else
    return 0
  fi
  stop_node "RAYHERD_NODE=$mark" 1 if_running
  point_at_store
  changed
}

# If Redis cannot be reached, the next start clears it instead.
clear_gcs_storage() {
  local status trouble is_ours=yes
  [[ -e $folder/gcs || -e $folder/gcs_storage.sh ]] && changed || return 0
  if grep -qs "^export RAYHERD_REDIS_ADDRESS=[^']\|^export RAYHERD_REDIS_ADDRESS='[^']" "$folder/gcs_storage.sh"; then
    try_command "clearing the GCS's state" inside "$(<"$folder/gcs_storage.sh")
      RAYHERD_GCS_ACTION=clear timeout 30 ray start"
    [[ ! $trouble ]] || : >"$folder/gcs_storage.stale"
  elif [[ -e $folder/gcs ]]; then
    [[ ! $engine ]] || inside rm -rf /var/lib/rayherd/gcs
    # Renamed first, as a Ray that ran under sudo has left files that only sudo can remove.
    mv -T "$folder/gcs" "$folder/gcs.old-$RANDOM" && rm -rf "$folder"/gcs.old-* 2>/dev/null ||
      sudo -n rm -rf "$folder"/gcs.old-* 2>/dev/null
  fi
  rm -f "$folder"/{,start.d/}gcs_storage.sh
}

report_gcs_storage() {
  local place kept='' keeps=no
  [[ -e $folder/gcs ]] && echo "rayherd:has_files yes"
  [[ $is_head ]] || return 0
  [[ -e $folder/gcs_storage.sh || -e $folder/gcs/path ]] && keeps=yes
  [[ -e $folder/gcs/unsupported ]] && keeps=no && echo "rayherd:detail gcs_unsupported yes"
  echo "rayherd:gcs_keeps_state $keeps"
  [[ -e $folder/gcs/set-aside ]] || return 0
  while read -r place; do
    ! inside test -e "$place" </dev/null || kept+=", $place"
  done <"$folder/gcs/set-aside"
  [[ ! $kept ]] || echo "rayherd:detail gcs_set_aside ${kept#, }"
}
