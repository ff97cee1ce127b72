# shellcheck shell=bash disable=SC2154
# Looking at a host, which changes nothing. Each finding is a line "rayherd:NAME VALUE".

report_facts() {
  local foreign held
  report_stamps
  echo "rayherd:home $HOME"
  echo "rayherd:hostname $HOSTNAME"
  [[ -e $folder/token || -e $folder/tls || -e $folder/gcs ]] && echo "rayherd:has_files yes"
  { read -r held <"$folder/authority.id"; } 2>/dev/null && echo "rayherd:tls_authority_held $held"
  [[ ! $is_head ]] || report_gcs_storage
  [[ -e $folder/down ]] && echo "rayherd:downed yes"
  each_container report_container || return
  report_node
  find_foreign_ray servers && echo "rayherd:foreign_ray yes"
  command -v rsync >/dev/null && echo "rayherd:rsync yes"
  report_size
  report_addresses
  echo "rayherd:end yes"
}

report_node() {
  local marked left
  { read -r left <"$folder/left"; } 2>/dev/null && echo "rayherd:left $left"
  find_cluster_sessions
  # Under another login or name, this host was another node, which may have left something.
  [[ $marked && ! $is_local ]] && echo "rayherd:process yes"
  if [[ $engine ]] && ! container_is_ours; then
    echo "rayherd:stamp_setup lost"
  else
    [[ $engine || $marked || -e $folder/started ]] && inside report_processes
    ((${#synced_paths[@]})) && inside report_synced_files "${synced_paths[@]}"
  fi
}

# Sizes and times of the files under the given paths, as one checksum.
report_synced_files() {
  local sum
  sum=$(cd && find -H "$@" ! -type d -printf '%p %s %T@\n' 2>/dev/null | LC_ALL=C sort | cksum)
  echo "rayherd:synced_files ${sum/ /-}"
}

report_file() { echo "rayherd:files $(base64 -w0 <"$folder/$1")"; }
