# shellcheck shell=bash disable=SC2154
# What a node's Ray has left behind, read just before that node is restarted or stopped.

oom_kills() { grep -s '^oom_kill ' /proc/vmstat | tr -dc 0-9; }

# After a start, note what a later look is to be compared with.
note_baseline() {
  local boot
  find_boot
  echo "$boot 0$(oom_kills) $(inside print_log_folder)" >"$folder/baseline"
}

report_evidence() {
  local boot started_in='' kills='' logs=''
  [[ -e $folder/left ]] || return 0
  { read -r started_in kills _ <"$folder/baseline"; } 2>/dev/null
  find_log_folder
  find_boot
  [[ ! $started_in || $started_in == "$boot" ]] || echo "rayherd:rebooted yes"
  [[ ! $kills ]] || echo "rayherd:oom_kills $((10#0$(oom_kills) - 10#$kills))"
  [[ $engine ]] && ! container_is_ours || inside report_ray_logs "$logs"
}

# After a start that has failed. Older logs would be those of another start.
report_failed_start() {
  local logs
  find_failed_logs && inside report_ray_logs "$logs"
}

find_failed_logs() {
  find_log_folder
  logs=${logs%/session_*}/session_latest/logs
  [[ $(inside find "$logs/" -maxdepth 1 -name '*.out' -newermt "@$(stat -c %Y "$folder/started")" 2>/dev/null) ]]
}

# The raylet gives its agents 15 s, which on a busy host is too little (Ray issue 65983).
agent_was_slow() {
  local logs
  find_failed_logs && inside find "$logs/" -maxdepth 1 -name 'raylet*' -mmin -1 \
    -exec grep -l 'Timed out waiting for file' {} + | grep -q .
}

report_ray_logs() {
  local name file latest files=()
  cd -- "$1" 2>/dev/null || return 0
  # A node that starts again under the same head writes raylet.1.out, then raylet.2.out.
  for name in {raylet,gcs_server}.{out,err}; do
    latest=$name
    for file in "${name%.*}".[0-9]*."${name#*.}"; do [[ $file -nt $latest ]] && latest=$file; done
    files+=("$latest")
  done
  echo "rayherd:free_kb $(df -k --output=avail . | tail -n 1)"
  echo "rayherd:ray_logs $(tail -v -c 8000 "${files[@]}" dashboard_agent.log 2>/dev/null | base64 -w0)"
}
