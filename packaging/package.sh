# shellcheck shell=sh
# What deb.sh and rpm.sh share. It reads their arguments, builds the programs if none are given, and makes $work.
# shellcheck disable=SC2034 # they use the variables

here=$(cd "$(dirname "$0")" && pwd)
target=$(cd "$here/.." && realpath -m "${CARGO_TARGET_DIR:-target}")

programs='' version='' output=$target
while [ $# -gt 0 ]; do
    case $1:${2:+given} in
        --bin:given) programs=$2 ;;
        --version:given) version=$2 ;;
        --output:given) output=$2 ;;
        *) echo "Usage: $0 [--bin FOLDER] [--version VERSION] [--output FOLDER]" >&2; exit 2 ;;
    esac
    shift 2
done
if [ -z "$programs" ]; then
    (cd "$here/.." && cargo build --locked --release --bins)
    programs=$target/release
fi
[ -n "$version" ] || version=$("$programs/warden" --version | cut -d' ' -f2)

mkdir -p "$output"

summary='guard for coding agents that work unattended'
description='warden confines an agent with Landlock and seccomp. Ordinary work goes ahead,
what cannot be undone waits for its owner, and all of it is journalled.'

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree

# stage debian|other: lays out the files in $tree.
stage() {
    "$here/stage.sh" "$programs" "$tree" "$1"
    strip "$tree"/usr/bin/* "$tree"/usr/libexec/warden/*
}

# Prints one of the scripts in debian/, which both packages run.
maintainer_script() {
    sed -e "/^# LIVE-RUNS$/r $here/live-runs" -e "s/@PROTOCOL@/$("$programs/warden" protocol)/" "$here/debian/$1"
}
