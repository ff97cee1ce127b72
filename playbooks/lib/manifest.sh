# shellcheck shell=bash disable=SC2154
# A host keeps a list of the files that were copied to it. Each entry is a path, the byte 1, and the
# start of a SHA-256, or else "link" or "folder". A path that starts with @ is in the node's folder.

# For rayherd_sync. `manifest` is the new list, and `assumed` stands in for a missing old one.
follow_manifest() {
  local list=$folder/copied entry path kind
  local -A coming
  cd && [[ ! $check ]] || return 0
  printf %s "$manifest" | base64 -d >"$list.new" || fail "cannot write to $folder. Is the disk full?"
  [[ -e $list || ! $assumed ]] || printf %s "$assumed" | base64 -d >"$list"
  if [[ -s $list ]]; then
    while IFS= read -r -d '' entry; do
      coming[${entry%$'\1'*}]=${entry##*$'\1'}
    done < <(LC_ALL=C comm -z -13 "$list" "$list.new")
    # In reverse, so that a folder comes after its files.
    while IFS= read -r -d '' entry; do
      path=${entry%$'\1'*} kind=${entry##*$'\1'}
      if [[ ${#kind} == 32 && ${coming[$path]} =~ ^.{32}$ ]]; then
        # Its size and time may be the same, by which rsync would take it for unchanged.
        touch -c -d @0 -- "${path/#@/"$folder"}"
      else
        remove_copied "${path/#@/"$folder"}" "$kind"
      fi
    done < <(LC_ALL=C comm -z -23 "$list" "$list.new" | LC_ALL=C sort -zr)
  fi
  mv -f "$list.new" "$list"
}

# remove_copied PATH KIND, unless something else has been written there.
remove_copied() {
  local name=${1##*/} cache=${1%/*}/__pycache__
  case $2 in
  folder) rmdir -- "$1" 2>/dev/null && changed; return 0 ;;
  link) [[ -L $1 ]] || return 0 ;;
  *) [[ ! -L $1 && $(sha256sum 2>/dev/null <"$1") == "$2"* ]] || return 0 ;;
  esac
  rm -f -- "$1" || fail "cannot remove $1, which has left its mount"
  changed
  # Python would take a folder that holds only these for a package.
  [[ $name != *.py ]] || { rm -f -- "$cache/${name%.py}".*.pyc && rmdir -- "$cache"; } 2>/dev/null
  return 0
}

report_hashes() {
  local path sum
  for path; do
    sum=$(sha256sum 2>/dev/null <"$path") || sum=missing
    echo "rayherd:hash ${sum:0:32}"
  done
}
