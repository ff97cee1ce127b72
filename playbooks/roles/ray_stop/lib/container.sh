# shellcheck shell=bash disable=SC2154

remove_containers() {
  [[ ! -e $folder/container ]] || remove_stamps setup synced_files
  each_container remove_if_leaving || fail "its container could not be removed"
  [[ ! -e $folder/container ]] || rm -f "$folder/container"
  [[ $whole_cluster && $engine ]] || return 0
  "$engine" volume ls --quiet 9>&- | grep -x -e "$(volume_name '[a-z]*')" | xargs -r "$engine" volume rm 9>&-
  return 0
}

remove_if_leaving() { [[ ! $whole_cluster && $owner != "$mark" ]] || { changed && remove_container; }; }
