# shellcheck shell=bash disable=SC2154
# Looking at a host, which changes nothing. Each finding is a line "rayherd:NAME VALUE".

report_facts() {
  local foreign boot
  report_stamps
  echo "rayherd:home $HOME"
  echo "rayherd:hostname $HOSTNAME"
  find_boot && echo "rayherd:boot $boot"
  report_services
  [[ -s $folder/token ]] && echo "rayherd:has_files yes"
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

# rayherd 0.1 kept the token in Ray's own file.
report_token() {
  local file=$folder/token
  [[ -e $file || $stamp_format == 3 ]] || file=~/.ray/auth_token
  echo "rayherd:token $(<"$file")"
}
