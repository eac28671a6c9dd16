#!/bin/sh
# Lays out every file of an installation in an empty folder. Usage: stage.sh PROGRAMS FOLDER [debian|other]
# The last argument is the kind of system that the files are for, by default this one's.
set -eu
programs=$1 usr=$2/usr
source=$(dirname "$0")/..
system=other
if [ -e /etc/debian_version ]; then system=debian; fi
system=${3:-$system}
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

manual=$usr/share/doc/warden
put 644 share/doc/warden "$source/packaging/copyright"
(cd "$source/docs" && find . -type f) | while read -r file; do install -D -m 644 "$source/docs/$file" "$manual/$file"; done
# A link to the source becomes plain text, since the source is not installed.
sed -i -E 's|\[([^]]*)\]\(\.\./[^)]*\)|\1|g' "$manual"/*.md
sed -i -E 's|\[([^]]*)\]\(\.\./\.\./[^)]*\)|\1|g' "$manual"/*/*.md
# These pages lie above docs/ in the source, and among its pages here. The rigs' copy of the source lacks them.
for page in README.md CHANGELOG.md SECURITY.md CONTRIBUTING.md; do
    [ ! -e "$source/$page" ] || sed -E 's#(\]\(|src=")docs/#\1#g' "$source/$page" > "$manual/$page"
done

"$programs/warden" generate "$usr/share"
gzip -9n "$usr"/share/man/man?/*
# Debian's zsh looks elsewhere than the others'.
if [ "$system" = debian ]; then mv "$usr/share/zsh/site-functions" "$usr/share/zsh/vendor-completions"; fi

# The list by which an upgrade or an uninstall finds these again.
touch "$usr/share/warden/files"
find "$2" -type f -printf '/%P\n' | LC_ALL=C sort > "$usr/share/warden/files"
