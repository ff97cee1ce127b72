# shellcheck shell=bash disable=SC2154
# The inside of this role's modules. A running Ray keeps the version that it was started with.

check_runtime_host() {
  local architecture has program _
  architecture=$(uname -m)
  if [[ " ${architectures[*]} " != *" $architecture "* ]]; then
    [[ $architecture == x86_64 || $architecture == aarch64 ]] ||
      fail "it is $architecture, and a runtime can be built only for x86_64 and aarch64. Install Ray there in another way"
    fail "it is $architecture, and the runtime is for ${architectures[*]}. Add $architecture to runtime.architectures"
  fi
  read -r _ has < <(getconf GNU_LIBC_VERSION 2>/dev/null) ||
    fail "it has no glibc, which the runtime needs. Use a Linux with glibc"
  printf '%s\n' "$glibc" "$has" | sort -VC ||
    fail "it has glibc $has, and the runtime is for $glibc and later. Lower runtime.glibc"
  for program in tar gzip; do
    command -v $program >/dev/null || fail "$program is missing, so the runtime cannot be unpacked. Install $program"
  done
  echo "rayherd:architecture $architecture"
}

report_runtime() {
  # This keeps another node from removing the version before this one has switched to it.
  [[ $check ]] || write_file runtime.next "$version"$'\n'
  [[ ! -d $versions/$version ]] || echo "rayherd:unpacked yes"
  [[ ! $relayed || ! -f $relayed/runtime.tar.gz ]] || echo "rayherd:relayed $relayed/runtime.tar.gz"
}

try_runtime() {
  local output python=$versions/$version/bin/python
  output=$("$python" -I -c '' 2>&1) ||
    fail "its Python does not run (${output//$'\n'/ }). Is the home folder mounted noexec? If it is damaged, remove ~/$versions/$version"
  # A raylet waits only briefly for its agents, and a slow host could spend that on compiling them.
  [[ ! -e $versions/$version/.compiled ]] || return 0
  "$python" -I -c 'import ray.dashboard.agent, ray.dashboard.utils as utils
utils.get_all_modules(utils.DashboardAgentModule)' >/dev/null 2>&1
  : >"$versions/$version/.compiled"
}

prune_runtimes() {
  local wanted old
  write_file runtime.used "$({ echo "$version" && grep -sv "$version" "$folder/runtime.used"; } | head -n "$keep")"$'\n'
  rm -f "$folder/runtime.next"
  # It is left to the next time if another node of this home folder is unpacking.
  cd "$versions" && exec 8>>.lock && flock -n 8 || return 0
  wanted=$(cat "${folder%/*}"/*/runtime.{used,next} 2>/dev/null; readlink /proc/[0-9]*/exe)
  for old in *; do
    # Renamed first, so that a version that is half removed cannot pass for a whole one.
    [[ $wanted == *"$old"* ]] || { mv -T "$old" ".old.$old" && changed && echo "  Removed the runtime $old."; }
  done
  rm -rf .old.*
  find . -maxdepth 1 -name '.partial.*' -mmin +60 -exec rm -rf {} +
  return 0
}

report_runtimes() {
  local version
  for version in "${folder%/*}"/runtimes/*/; do
    version=${version%/} && echo "rayherd:detail runtime_${version##*/} yes"
  done
}
