# shellcheck shell=bash disable=SC2154
# Looking at a host. Each finding is a line "rayherd:NAME VALUE".

# Set `boot`. Process 1's start time tells a container's lives apart, as its boot id does not.
find_boot() {
  local stat
  read -r boot </proc/sys/kernel/random/boot_id
  { read -r stat </proc/1/stat; } 2>/dev/null
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  boot+=.${20:-}
}

report_facts() {
  local boot file stamped hash marked foreign
  find_boot
  for file in "$folder"/stamp.*; do
    { read -r stamped hash <"$file"; } 2>/dev/null || continue
    [[ $stamped == "$boot" ]] && echo "rayherd:stamp_${file##*.} $hash"
  done
  [[ -e $folder/down ]] && echo "rayherd:downed yes"
  each_container report_container || return
  find_cluster_sessions
  # Under another login or name, this host was another node, which may have left something.
  [[ $marked && ! $is_local ]] && echo "rayherd:process yes"
  if [[ $engine ]] && ! container_is_ours; then
    echo "rayherd:stamp_setup lost"
  else
    [[ $engine || $marked ]] && inside report_processes
    ((${#synced_paths[@]})) && inside report_synced_files "${synced_paths[@]}"
  fi
  find_foreign_ray "$marked" servers && echo "rayherd:foreign_ray yes"
  command -v rsync >/dev/null && echo "rayherd:rsync yes"
  report_size
  report_addresses
  echo "rayherd:end yes"
}

report_size() {
  local name amount _
  # A job counts them once. nproc would take OMP_NUM_THREADS for a limit.
  echo "rayherd:cpus ${known_cpus:-$(OMP_NUM_THREADS='' OMP_THREAD_LIMIT='' exec nproc)}"
  while read -r name amount _; do
    [[ $name == MemAvailable: ]] && echo "rayherd:memory_kb $amount" && break
  done </proc/meminfo
  if command -v nvidia-smi >/dev/null; then
    timeout 10 nvidia-smi --query-gpu=name --format=csv,noheader 2>/dev/null |
      while read -r name; do [[ $name == *fail* || $name == No\ * ]] || echo "rayherd:gpu $name"; done
  fi
}

report_addresses() {
  local address _
  if [[ $internal_name =~ ^[0-9.]+$ ]]; then
    echo "rayherd:address $internal_name"
  elif [[ $internal_name ]]; then
    read -r address _ < <(timeout 3 getent ahostsv4 "$internal_name")
    echo "rayherd:address $address"
  fi
  read -r _ _ address _ <<<"${SSH_CONNECTION:-}"
  # shellcheck disable=SC2046
  printf 'rayherd:address %s\n' "$address" $(exec hostname -I 2>/dev/null)
  # Without a default route, Ray takes its own address from the host name.
  if [[ $is_head ]] && ! grep -qsE '^\S+\s00000000\s' /proc/net/route; then
    read -r address _ < <(timeout 3 getent ahostsv4 "$HOSTNAME")
    [[ $address && $address != 127.* ]] || echo "rayherd:nameless yes"
  fi
}

# port_is_open ADDRESS PORT
port_is_open() {
  local answer
  read -r -t 3 answer < <(exec 2>/dev/null 9>&- && : <"/dev/tcp/$1/$2" && echo yes)
  (($? <= 128)) || kill -KILL $! 2>/dev/null
  [[ $answer ]]
}

# Print those "address port" pairs that take no connection.
report_closed_ports() {
  while (($#)); do
    { port_is_open "$1" "$2" || echo "rayherd:closed $1 $2"; } &
    shift 2
  done
  wait
}

# Let one controller at a time change the cluster: take_lease HOLDER SECONDS FORCE.
take_lease() {
  local holder until now
  mkdir -p "$cluster_folder" && exec 9>>"$cluster_folder/lease" && flock -w 5 9 || return
  now=$(date +%s)
  read -r until holder <"$cluster_folder/lease"
  if [[ $holder && $holder != "$1" && ! $3 && $until =~ ^[0-9]+$ ]] && ((until > now)); then
    echo "rayherd:holder $holder"
  else
    echo "$((now + $2)) $1" >"$cluster_folder/lease"
  fi
}
