# shellcheck shell=bash disable=SC2154
# For a machine that starts Ray itself. Its address was not known when it was asked for, so it signs
# its own certificate, with a CA below the cluster's whose key it then drops.
sign_own_certificate() {
  local output
  output=$(umask 077 && sign_with_openssl "$@" 2>&1) && return
  echo "rayherd: no TLS certificate could be made. Install openssl, or set \`tls: false\`. $output" >&2
  exit 1
}

# sign_with_openssl TRUSTED_CA SIGNING_CA ITS_KEY
sign_with_openssl() (
  local name names=DNS:localhost,DNS:$HOSTNAME
  for name in 127.0.0.1 ::1 $(hostname -I) $(getent ahosts "$HOSTNAME" | cut -d' ' -f1); do names+=,IP:$name; done
  mkdir -p "$folder/tls/work" && cd "$folder/tls/work" || exit
  trap 'rm -rf "$folder/tls/work"' EXIT
  printf %s "$1" >../ca.crt
  printf %s "$2" >signer.crt
  printf %s "$3" >signer.key
  : >index
  printf '%s\n' '[req]' distinguished_name=any '[any]' commonName=supplied '[own]' database=index \
    serial=serial new_certs_dir=. default_md=sha256 policy=any x509_extensions=node '[node]' \
    "subjectAltName=$names" extendedKeyUsage=serverAuth,clientAuth >settings
  openssl ecparam -name prime256v1 -genkey -noout -out ../node.key &&
    openssl req -config settings -new -key ../node.key -subj /CN=node -out request &&
    # It starts in the past, as another node's clock may be behind.
    openssl ca -config settings -name own -batch -notext -create_serial -in request -out node.crt \
      -cert signer.crt -keyfile signer.key -startdate 20200101000000Z -enddate 99991231235959Z &&
    cat node.crt signer.crt >../node.crt
)
