# shellcheck shell=bash disable=SC2154
# The GCS's stored state. $folder/gcs holds notes about it and, without a container, the store.
#
# A store that is given up is never reused: the next one gets a new name. So a GCS that still runs
# is not disturbed, and a message in an old log cannot be taken for news of the new store.

gcs_volume() { echo "rayherd-${mark//\//-}-gcs"; }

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

# choose_gcs_store PROGRAM FIRST_VERSION IS_REQUIRED. PROGRAM is shell text, or empty if unknown.
choose_gcs_store() {
  local root store logs text='' status trouble version='' stored_by=''
  if [[ $1 ]]; then
    version=$(try_command version inside "$(declare -f print_ray_version); print_ray_version $1")
    [[ $version =~ ray-version=([0-9][^[:space:]]*) ]] && version=${BASH_REMATCH[1]} || version=''
  fi
  if [[ $version ]] && ! printf '%s\n' "$2" "$version" | sort -VC; then
    [[ ! $3 ]] || fail "gcs_storage: disk needs Ray $2 or later; this is $version"
    write_file gcs/unsupported ''
  elif [[ $version || $3 ]]; then
    rm -f "$folder/gcs/unsupported"
  fi
  # Ray does not promise to read what another version has stored.
  { read -r stored_by <"$folder/gcs/ray"; } 2>/dev/null
  [[ ! $version || ! $stored_by || $version == "$stored_by" ]] || leave_gcs_store remove
  write_file gcs/ray "${version:-$stored_by}"$'\n'
  find_gcs_store && find_log_folder
  ! inside gcs_store_is_damaged "$store" "$logs" '' || leave_gcs_store keep
  write_file gcs/path "${3:+required}"
}

# Run the start commands, and once more if their failure has shown the store to be at fault.
run_with_gcs_store() {
  local root store logs output prelude=$prelude without=$prelude
  find_gcs_store && find_log_folder
  [[ -e $folder/gcs/unsupported ]] && { run_commands "$@"; return; }
  # As a flag it is not inherited, so a job that starts a Ray of its own does not open this store.
  if [[ $* == *RAYHERD_START_FLAGS* && $* != *--system-config* && $store =~ ^[[:alnum:]/_.@+-]+$ ]]; then
    before_each "RAYHERD_START_FLAGS+=' --system-config={\"gcs_storage\":\"rocksdb\",\"gcs_storage_path\":\"$store\"}'"
  else
    before_each "export RAY_gcs_storage=rocksdb RAY_gcs_storage_path=$(printf %q "$store")"
  fi
  output=$(trap give_up HUP INT TERM PIPE && run_commands "$@") && { echo "$output"; return; }
  if inside gcs_store_is_damaged "$store" "$logs" "$output"; then
    leave_gcs_store keep
  elif [[ $output =~ Unsupported\ GCS\ storage|config\ parameter\ gcs_storage_path && ! -s $folder/gcs/path ]]; then
    write_file gcs/unsupported ''
  else
    echo "$output" && exit 1
  fi
  prelude=$without
  stop_node "RAYHERD_NODE=$mark" 1 if_running
  run_with_gcs_store "$@"
}

# Called before the start commands.
use_gcs_storage() {
  [[ -e $folder/gcs_storage.sh ]] || return 0
  before_each "$(<"$folder/gcs_storage.sh")"
  [[ ! -e $folder/gcs_storage.stale ]] || before_each 'export RAYHERD_GCS_ACTION=fresh'
}

# Called once Ray has stopped. If Redis cannot be reached, the next start clears it instead.
clear_gcs_storage() {
  local status trouble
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
  rm -f "$folder/gcs_storage.sh"
}

report_gcs_storage() {
  local place kept='' keeps=no
  [[ -e $folder/gcs_storage.sh || -e $folder/gcs/path ]] && keeps=yes
  [[ -e $folder/gcs/unsupported ]] && keeps=no && echo "rayherd:gcs_unsupported yes"
  echo "rayherd:gcs_keeps_state $keeps"
  [[ -e $folder/gcs/set-aside ]] || return 0
  while read -r place; do
    ! inside test -e "$place" </dev/null || kept+=", $place"
  done <"$folder/gcs/set-aside"
  [[ ! $kept ]] || echo "rayherd:gcs_set_aside ${kept#, }"
}
