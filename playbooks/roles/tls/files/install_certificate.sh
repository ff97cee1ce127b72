# shellcheck shell=bash disable=SC2154
# Stores the node's certificate where Ray runs, in its container if it has one, and turns TLS on.

place=.rayherd/$mark/tls
remove_stamps start
share_file tls/ca.crt "$authority"$'\n'
share_file tls/node.crt "$certificate"$'\n'
share_file tls/node.key "$key"$'\n'
rm -f "$folder"/authority.*
if ((${#authority_files[@]})); then
  write_file authority.crt "${authority_files[0]}"$'\n'
  write_file authority.key "${authority_files[1]}"$'\n'
  write_file authority.id "$authority_id"$'\n'
fi

write_drop_in tls "export RAY_USE_TLS=1
export RAY_TLS_CA_CERT=~/$place/ca.crt
export RAY_TLS_SERVER_CERT=~/$place/node.crt
export RAY_TLS_SERVER_KEY=~/$place/node.key
# rayherd reads these two from the running GCS, to warn of a lost CA and of an expiry.
export RAYHERD_TLS_AUTHORITY=$authority_id RAYHERD_TLS_EXPIRES=$expires"
