#!/bin/sh
# Builds the .deb, and prints its path. Usage: packaging/deb.sh [--bin FOLDER] [--version VERSION] [--output FOLDER]
set -eu
# shellcheck source=packaging/package.sh
. "$(dirname "$0")/package.sh"

# Debian requires an address. The project has none, so the default is in the domain that is reserved for that.
maintainer="${DEBFULLNAME:-The warden project} <${DEBEMAIL:-nobody@warden.invalid}>"

stage debian
gzip -9n > "$tree/usr/share/doc/warden/changelog.gz" << END
warden ($version) unstable; urgency=medium

  * CHANGELOG.md, in this folder, lists the changes.

 -- $maintainer  $(date --utc --rfc-email --date "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
END
mkdir "$tree/DEBIAN"
for script in preinst postinst prerm postrm; do
    maintainer_script $script > "$tree/DEBIAN/$script"
    chmod 755 "$tree/DEBIAN/$script"
done
(cd "$tree" && find usr -type f -exec md5sum {} + > DEBIAN/md5sums)

architecture=$(dpkg --print-architecture)
libc=$(grep -aohE 'GLIBC_2\.[0-9]+' "$tree"/usr/bin/* "$tree"/usr/libexec/warden/* | sort -V | tail -1)
cat > "$tree/DEBIAN/control" << END
Package: warden
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Section: admin
Priority: optional
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Depends: libc6 (>= ${libc#GLIBC_}), libgcc-s1, systemd (>= 247)
Recommends: default-dbus-system-bus | dbus-system-bus, polkitd
Suggests: selinux-policy-dev
Description: $summary
$(echo "$description" | sed 's/^/ /')
END
package=$output/warden_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$package" > /dev/null
echo "$package"
