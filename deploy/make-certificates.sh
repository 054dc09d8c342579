#!/bin/sh
# Make a certificate authority, and a certificate for each name, for one Dask cluster.
#   make-certificates.sh FOLDER NAME...
# Whoever holds any of these keys can run code on the cluster. Run it again to add a name.
set -eu
[ $# -ge 2 ] || { echo "Usage: $0 FOLDER NAME..." >&2; exit 2; }
umask 077
mkdir -p "$1"
cd "$1"
shift

issue() {
    file=$1
    shift
    openssl req -x509 -newkey rsa:3072 -nodes -subj "/CN=$file" -keyout "$file.key" -out "$file.pem" "$@"
}

[ -f ca.key ] || issue ca -days 3650 -addext "keyUsage=critical,keyCertSign"
for name in "$@"; do
    issue "$name" -days 825 -CA ca.pem -CAkey ca.key -addext "basicConstraints=critical,CA:FALSE"
done
