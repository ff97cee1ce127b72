# shellcheck shell=bash disable=SC2154
# With `final`, the whole cluster is going down. Then all of its nodes on this host are stopped,
# whatever they were named, and the host forgets what was done there.
leaving=$mark
[[ ! $final ]] || leaving="${mark%/*}/[^/]*"
stop_node "RAYHERD_NODE=$leaving" "$grace" always
[[ ! $final ]] || clear_gcs_storage

[[ ! -e $folder/container ]] || remove_stamps setup setup_mounts synced_files
each_container remove_if_leaving || fail "its container could not be removed"
[[ ! -e $folder/container ]] || rm -f "$folder/container"

rm -rf "$folder"/{token,tls,authority.*,activate,env.d/{auth,tls}.sh}
compgen -G "${folder%/*}/*/activate" >/dev/null || rm -f "${folder%/*}/activate"
if [[ $final ]]; then
  [[ ! $engine ]] || "$engine" volume rm "$(gcs_volume)" >/dev/null 2>&1
  rm -f "$folder"/{stamp.*,ray.env,start.sh}
  : >"$folder/down"
fi
exit 0
