# shellcheck shell=bash disable=SC2154
# Files in the node's folder. The shell of the node's commands first runs those in env.d.

# write_file NAME TEXT: a private file in the node's folder.
write_file() { replace_file "$folder/$1" 600 "$2"; }

write_drop_in() { write_file "env.d/$1.sh" "${2%$'\n'}"$'\n'; }

# replace_file PATH MODE TEXT. A reader sees all of the old text, or all of the new.
replace_file() {
  local new=$1
  [[ ! -e $1 ]] || new=$1.new$$
  if (
    if [[ $2 == *00 ]]; then umask 077; else umask 022; fi
    [[ $1 != ?*/* || -d ${1%/*} ]] || mkdir -p -- "${1%/*}"
    umask 077 && printf %s "$3" >"$new"
  ) && { [[ ${2#0} == 600 ]] || chmod "$2" -- "$new"; } && { [[ $new == "$1" ]] || mv -f -- "$new" "$1"; }; then
    return 0
  fi
  rm -f -- "$new"
  fail "cannot write $1"
}

# For rayherd_file. `files` has a path, a mode or "absent", and a text for each.
put_files() {
  update_files "$check" "$diff" "${files[@]}"
  [[ $engine ]] && container_is_ours || return 0
  inside update_files_in_home "$check" "${files[@]}" || fail "cannot write in its container"
}

update_files_in_home() {
  local check=$1
  shift && cd || return
  while (($#)); do
    [[ $1 != .rayherd/* ]] || update_files "$check" '' "${@:1:3}"
    shift 3
  done
}

# update_files CHECK DIFF [PATH MODE TEXT]...
update_files() {
  local check=$1 diff=$2 old
  shift 2
  while (($#)); do
    old=''
    { IFS= read -r -d '' old <"$1"; } 2>/dev/null
    if [[ $2 == absent ]]; then
      [[ ! -e $1 ]] || { changed && { [[ $check ]] || rm -rf -- "$1" || fail "cannot remove $1"; }; }
    elif [[ ! -f $1 || $old != "$3" || $(stat -c %a -- "$1") != "${2#0}" ]]; then
      changed
      [[ ! $diff ]] || echo "rayherd:before =$(printf %s "$old" | base64 -w0) $1"
      [[ $check ]] || replace_file "$1" "$2" "$3"
    fi
    shift 3
  done
}

report_drop_ins() { echo "rayherd:drop_ins $(cat "$folder"/env.d/*.sh 2>/dev/null | base64 -w0)"; }

report_file() { echo "rayherd:file $(base64 -w0 <"$folder/$1")"; }
