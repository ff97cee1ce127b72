# shellcheck shell=bash
# unpack.sh VERSIONS_FOLDER VERSION, with the archive on standard input.
set -e
umask 077
mkdir -p ~/"$1"
cd ~/"$1"

# Of the hosts that share this home folder, one unpacks and the others find it done.
exec 9>>.lock
flock 9
[[ ! -d $2 ]] || exit 0

# A version gets its name only when all of it is on the disk.
partial=$(mktemp -d .partial.XXXXXX)
trap 'rm -rf "$partial"' EXIT
tar -xzf - -C "$partial" --no-same-owner --warning=no-timestamp
sync -f "$partial" 2>/dev/null || sync
mv -T "$partial" "$2" || [[ -d $2 ]]
