# shellcheck shell=bash disable=SC2154
# Ray's temp folder can be set in several ways, so it is read from the raylet that has just started.

prune_sessions() {
  local found process value session ended=()
  find_node_processes
  for process in "${found[@]}"; do
    [[ $process == *" raylet" ]] && find_entry "${process%% *}/cmdline" --session_dir= && break
  done
  [[ ${value:-} == /*/session_* ]] || return 0
  # A session's name begins with its date, so this goes from the newest to the oldest.
  while IFS= read -r session; do
    # Another cluster's Ray, or a private one of the user's, has sessions in the same folder.
    grep -qsxF -e "$session" ~/.rayherd/"$mark"/sessions || continue
    grep -qsF -f - /proc/[0-9]*/cmdline <<<"${session##*/}" || ended+=("$session")
  done < <(find "${value%/*}/" -mindepth 1 -maxdepth 1 -type d -uid "$EUID" -name 'session_2*' | sort -r)
  for session in "${ended[@]:$1}"; do
    rm -rf -- "$session" && changed && echo "  Removed $session."
  done
  return 0
}
