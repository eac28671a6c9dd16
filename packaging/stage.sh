#!/bin/sh
# Lays out every file of an installation in an empty folder. Usage: stage.sh PROGRAMS FOLDER
set -eu
programs=$1 usr=$2/usr
source=$(dirname "$0")/..
umask 022

put() {
    mode=$1 folder=$usr/$2
    shift 2
    install -D -m "$mode" -t "$folder" "$@"
}
put 755 bin "$programs/warden" "$programs/wardend"
helpers=$("$programs/warden" helpers)
for helper in $helpers; do put 755 libexec/warden "$programs/$helper"; done
put 755 lib/warden "$source/packaging/setup"
put 644 lib/systemd/system "$source"/systemd/*
put 644 share/dbus-1/system.d "$source/packaging/org.warden.Warden1.conf"
put 644 share/dbus-1/system-services "$source/packaging/org.warden.Warden1.service"
put 644 share/polkit-1/actions "$source/packaging/org.warden.Warden1.policy"
put 644 share/warden "$source/packaging/policy.toml" "$source/packaging/apparmor"
install -D -m 644 "$source/packaging/sysusers.conf" "$usr/lib/sysusers.d/warden.conf"
"$programs/warden" protocol > "$usr/share/warden/protocol"
put 644 share/warden/selinux "$source"/selinux/warden.*
put 644 share/doc/warden "$source"/docs/*.md "$source/packaging/copyright"

"$programs/warden" generate "$usr/share"
gzip -9n "$usr"/share/man/man?/*
# Debian's zsh looks elsewhere than the others'.
if [ -e /etc/debian_version ]; then mv "$usr/share/zsh/site-functions" "$usr/share/zsh/vendor-completions"; fi

# The list by which an upgrade or an uninstall finds these again.
touch "$usr/share/warden/files"
find "$2" -type f -printf '/%P\n' | LC_ALL=C sort > "$usr/share/warden/files"
