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
  local free place=$versions
  # This keeps another node from removing these before this one has switched.
  [[ $check || ! $is_in_use ]] || write_file runtime.next "$version ${base##*/}"$'\n'
  [[ ! -d $versions/$version ]] || { echo "rayherd:unpacked yes" && return; }
  [[ ! $relayed || ! -f $relayed/runtime.tar.gz ]] || echo "rayherd:relayed $relayed/runtime.tar.gz"
  [[ $check || ! -d $versions ]] || (cd "$versions" && exec 8>>.lock && flock -n 8 && rm -rf .partial.*)
  until [[ -d $place ]]; do place=$(dirname -- "$place"); done
  free=$(df -k --output=avail -- "$place" | tail -n 1)
  ((free > kilobytes)) ||
    fail "the runtime needs $((kilobytes / 1000)) MB in ~/$versions, and $((free / 1000)) MB are free. Make room there"
}

# From the file `archive`, or else from descriptor 7.
unpack_runtime() {
  set -e -o pipefail
  umask 077
  [[ ! $archive ]] || exec 7<"$archive"
  mkdir -p "$versions" && cd "$versions"
  # Of the hosts that share this home folder, one unpacks and the others find it done.
  exec 8>>.lock && flock 8
  [[ ! -d $version ]] || return 0
  # A version gets its name only when all of it is on the disk.
  partial=$(mktemp -d "$PWD/.partial.XXXXXX")
  trap 'rm -rf "$partial"' EXIT
  trap 'exit 1' HUP INT TERM PIPE
  tar -xzf - -C "$partial" --no-same-owner --warning=no-timestamp <&7
  [[ ! $base ]] || share_files "$base" "$partial"
  sync -f "$partial" 2>/dev/null || sync
  mv -T "$partial" "$version" || [[ -d $version ]]
}

# share_files OLD NEW: link the files that the two versions have in common, and their bytecode.
share_files() (
  local tag copy=(cp --parents --link --target-directory "$2" --)
  export LC_ALL=C
  cd "$1"
  ln .manifest "$2/.shared" 2>/dev/null && rm "$2/.shared" || copy[2]=--preserve
  grep -avxFf "$2/.dropped" .manifest >"$2/.shared" || (($? == 1))
  cut -d' ' -f4- "$2/.shared" | xargs -r -d '\n' "${copy[@]}"
  tag=$(bin/python -I -c 'import sys; print(sys.implementation.cache_tag)') || true
  cut -d' ' -f4- "$2/.shared" | sed -nE "s|([^/]*)\.py\$|__pycache__/\1.$tag.pyc|p" | sort |
    comm -12 - <(find . -name '*.pyc' -printf '%P\n' | sort) | xargs -r -d '\n' "${copy[@]}" || true
  cat "$2/.shared" >>"$2/.manifest"
  rm "$2"/.{shared,dropped}
)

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
  # Not readlink, since that of uutils stops at the first process that it may not read.
  wanted=$(cat "${folder%/*}"/*/runtime.{used,next} 2>/dev/null; find /proc/[0-9]*/exe -printf '%l\n' 2>/dev/null)
  for old in *; do
    # Renamed first, so that a version that is half removed cannot pass for a whole one.
    [[ $wanted == *"$old"* ]] || { mv -T "$old" ".old.$old" && changed && echo "  Removed the runtime $old."; }
  done
  rm -rf .old.* .partial.*
  return 0
}

# Set `in_use` to the node's version, and `base` to the one that a new version would share with.
find_runtime() {
  local line RAYHERD_RUNTIME='' other
  { read -r line <"$folder/env.d/runtime.sh"; } 2>/dev/null && eval "${line#export }"
  in_use=$RAYHERD_RUNTIME base=$RAYHERD_RUNTIME
  [[ ! -f $base/.manifest ]] || return 0
  for other in "${folder%/*}"/runtimes/*; do
    [[ $other/.manifest -nt $base/.manifest ]] && base=$other
  done
  [[ -f $base/.manifest ]]
}

report_runtimes() {
  local version in_use base
  echo "rayherd:detail runtime_architecture $(uname -m)"
  for version in "${folder%/*}"/runtimes/*/; do
    version=${version%/} && echo "rayherd:detail runtime_${version##*/} yes"
  done
  ! find_runtime || echo "rayherd:detail runtime_can_share yes"
  [[ ! $in_use || -d $in_use ]] || setup_is_lost=yes
}

# What that version was given, and what it holds now: a file may have been edited there.
report_shared_files() {
  local in_use base
  find_runtime && cd "$base" || return
  echo "rayherd:base $base"
  echo "rayherd:manifest $(gzip -1 <.manifest | base64 -w0)"
  echo "rayherd:files $(find . -name __pycache__ -prune -o -type f -printf '%s %Ts %P\n' | gzip -1 | base64 -w0)"
  echo "rayherd:end yes"
}
