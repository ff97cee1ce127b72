# shellcheck shell=bash disable=SC2154
# The TLS settings of the node's running GCS, whether rayherd or the operator has made them.

report_tls() {
  local held
  [[ -e $folder/tls ]] && echo "rayherd:has_files yes"
  { read -r held <"$folder/authority.id"; } 2>/dev/null && echo "rayherd:detail tls_authority_held $held"
  [[ ! $is_head ]] || inside report_gcs_tls 2>/dev/null
}

# Under sudo its environment cannot be read, and then nothing is known.
report_gcs_tls() {
  local found process value
  find_node_processes
  for process in "${found[@]}"; do
    [[ $process == *" gcs_server" ]] && find_entry "${process%% *}/environ" PATH= || continue
    find_entry "${process%% *}/environ" RAY_USE_TLS=
    [[ ${value,,} == 1 || ${value,,} == true ]] || { echo "rayherd:gcs_tls no" && return; }
    echo "rayherd:gcs_tls yes"
    find_entry "${process%% *}/environ" RAYHERD_TLS_AUTHORITY= && echo "rayherd:detail tls_authority $value"
    find_entry "${process%% *}/environ" RAYHERD_TLS_EXPIRES= && echo "rayherd:detail tls_expires $value"
  done
}

# The CA's certificate, the GCS's own and its key, in that order.
report_gcs_credentials() {
  local found process name value
  find_node_processes
  for process in "${found[@]}"; do
    [[ $process == *" gcs_server" ]] || continue
    for name in CA_CERT SERVER_CERT SERVER_KEY; do
      find_entry "${process%% *}/environ" "RAY_TLS_$name=" &&
        echo "rayherd:credential $(cd "/proc/${process%% *}/cwd" && base64 -w0 -- "$value")"
    done
  done
}
