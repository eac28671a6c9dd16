#!/bin/sh
# Builds the .deb, and prints its path. Usage: packaging/deb.sh [--bin FOLDER] [--version VERSION] [--output FOLDER]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
target=$(cd "$here/.." && realpath -m "${CARGO_TARGET_DIR:-target}")

programs='' version='' output=$target
while [ $# -gt 0 ]; do
    case $1:${2:+given} in
        --bin:given) programs=$2 ;;
        --version:given) version=$2 ;;
        --output:given) output=$2 ;;
        *) echo "Usage: packaging/deb.sh [--bin FOLDER] [--version VERSION] [--output FOLDER]" >&2; exit 2 ;;
    esac
    shift 2
done
if [ -z "$programs" ]; then
    (cd "$here/.." && cargo build --locked --release --bins)
    programs=$target/release
fi
[ -n "$version" ] || version=$("$programs/warden" --version | cut -d' ' -f2)

umask 022
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
chmod 755 "$tree"
"$here/stage.sh" "$programs" "$tree"
install -D -m 755 -t "$tree/DEBIAN" "$here"/debian/*
sed -i -e "/^# LIVE-RUNS$/r $here/live-runs" -e "s/@PROTOCOL@/$("$programs/warden" protocol)/" "$tree/DEBIAN/preinst"
(cd "$tree" && find usr -type f -exec md5sum {} + > DEBIAN/md5sums)

architecture=$(dpkg --print-architecture)
libc=$(grep -aohE 'GLIBC_2\.[0-9]+' "$tree"/usr/bin/* "$tree"/usr/libexec/warden/* | sort -V | tail -1)
cat > "$tree/DEBIAN/control" << END
Package: warden
Version: $version
Architecture: $architecture
Maintainer: The warden project
Section: admin
Priority: optional
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Depends: libc6 (>= ${libc#GLIBC_}), libgcc-s1, systemd (>= 247)
Recommends: default-dbus-system-bus | dbus-system-bus, polkitd
Suggests: selinux-policy-dev
Description: guard for coding agents that work unattended
 warden confines an agent with Landlock and seccomp. Ordinary work goes ahead,
 what cannot be undone waits for its owner, and all of it is journalled.
END
mkdir -p "$output"
package=$output/warden_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$package" > /dev/null
echo "$package"
