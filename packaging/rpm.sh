#!/bin/sh
# Builds the RPM, and prints its path. Usage: packaging/rpm.sh [--bin FOLDER] [--version VERSION] [--output FOLDER]
set -eu
# shellcheck source=packaging/package.sh
. "$(dirname "$0")/package.sh"

command -v rpmbuild > /dev/null || { echo "rpm.sh: install rpm-build (on Debian, rpm) first" >&2; exit 1; }
# RPM forbids a hyphen in a version, and sorts a tilde before the release, as a pre-release should be.
version=$(echo "$version" | tr - '~')
stage other

scriptlet() { maintainer_script "$1" | sed -e 1d -e 's/%/%%/g'; }

# RPM tells a scriptlet how many versions will be installed afterwards. Each turns that into dpkg's word for the step.
cat > "$work/warden.spec" << END
# The files are packed as they were staged.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: warden
Version: $version
Release: 1
Summary: $summary
License: MIT OR Apache-2.0
Requires: systemd >= 247
Requires(pre): coreutils
Requires(post): coreutils, findutils, grep, util-linux, systemd >= 247
Requires(post): ((selinux-policy-devel and make and policycoreutils) if selinux-policy)
Requires(preun): coreutils, grep, systemd
Recommends: dbus, polkit

%description
$description

%install
cp -a "$tree/usr" %{buildroot}/

%pre
if [ "\$1" = 1 ]; then set -- install; else set -- upgrade; fi
$(scriptlet preinst)

%post
set -- configure
$(scriptlet postinst)

%preun
if [ "\$1" = 0 ]; then set -- remove; else set -- upgrade; fi
$(scriptlet prerm)

%postun
if [ "\$1" = 0 ]; then set -- remove; else set -- upgrade; fi
$(scriptlet postrm)

%files
%defattr(-,root,root,-)
$(cd "$tree" && find usr -type d -regex '.*/warden\(/.*\)?' -printf '%%dir /%p\n')
$(sed 's|.*/copyright$|%license &|' "$tree/usr/share/warden/files")
END
name=warden-$version-1.$(rpm --eval '%{_arch}').rpm
if ! rpmbuild -bb --define "_topdir $work" --define "_rpmfilename $name" "$work/warden.spec" > "$work/said" 2>&1; then
    cat "$work/said" >&2
    exit 1
fi
mv "$work/RPMS/$name" "$output/"
echo "$output/$name"
