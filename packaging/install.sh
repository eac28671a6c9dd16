#!/bin/sh
# Installs, upgrades or removes warden's system service.
set -eu

usage() {
    cat << 'END'
Usage: packaging/install.sh [--bin FOLDER] [--end-runs]  install, or upgrade in place
       packaging/install.sh --uninstall [--purge]        remove; --purge also deletes the policy, journal and keys

  --bin FOLDER    take warden, wardend and their helpers from there, and do not build them
  --end-runs      go on with an upgrade that cannot carry the live runs over, and end them
  DESTDIR=FOLDER  only put the files beneath that folder, or remove them from there
END
}

say() { echo "install.sh: $*" >&2; }
fail() { say "$@"; exit 1; }

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=packaging/live-runs
. "$here/live-runs"
root=${DESTDIR:-}
list=/usr/share/warden/files
action=install purge='' programs=''
while [ $# -gt 0 ]; do
    case $1 in
        --uninstall) action=uninstall ;;
        --purge) purge=--purge ;;
        --end-runs) WARDEN_END_RUNS=1 ;;
        --bin) [ $# -gt 1 ] || fail "--bin needs a folder"; programs=$2; shift ;;
        --bin=*) programs=${1#*=} ;;
        -h | --help) usage; exit ;;
        *) say "unknown argument: $1"; usage >&2; exit 2 ;;
    esac
    shift
done
[ -z "$purge" ] || [ $action = uninstall ] || { say "--purge goes with --uninstall"; exit 2; }

if [ $action = install ] && [ -z "$programs" ]; then
    programs=$(cd "$here/.." && realpath -m "${CARGO_TARGET_DIR:-target}/release")
    if command -v cargo > /dev/null; then
        (cd "$here/.." && cargo build --locked --release --bins) || fail "the build failed; nothing was changed"
    fi
fi
if [ -z "$root" ] && [ "$(id -u)" != 0 ]; then
    command -v sudo > /dev/null || fail "run this as root"
    [ $action = install ] || exec sudo "$0" --uninstall $purge
    [ "${WARDEN_END_RUNS:-}" != 1 ] || exec sudo "$0" --bin "$programs" --end-runs
    exec sudo "$0" --bin "$programs"
fi
if [ -z "$root" ] && dpkg-query --listfiles warden 2> /dev/null | grep -qx $list; then
    fail "warden was installed from its .deb; upgrade or remove it with apt"
fi
if [ -z "$root" ] && [ -e $list ] && rpm --query --file $list > /dev/null 2>&1; then
    fail "warden was installed from its RPM; upgrade or remove it with dnf"
fi
umask 022

# each LIST FUNCTION: calls the function with the place of every file in the list.
each() { while read -r file; do "$2" "$root$file" "$file" || return; done < "$1"; }
remove() { rm -f "$1"; }
reload_units() { if [ -z "$root" ] && [ -d /run/systemd/system ]; then systemctl daemon-reload; fi; }
remove_folders() {
    for folder in lib/warden libexec/warden share/warden/selinux share/warden \
        share/doc/warden/examples share/doc/warden/harnesses share/doc/warden; do
        rmdir "$root/usr/$folder" 2> /dev/null || true
    done
}

if [ $action = uninstall ]; then
    if [ -f "$root$list" ]; then
        [ -n "$root" ] || /usr/lib/warden/setup stop
        each "$root$list" remove
        remove_folders
        reload_units
        say "warden was removed"
    else
        say "warden is not installed"
    fi
    if [ -n "$purge" ]; then
        rm -rf "$root/etc/warden" "$root/var/lib/warden"
        say "the policy, journal and keys were deleted"
    else
        say "the policy in $root/etc/warden, and the journal and keys in $root/var/lib/warden, stay"
    fi
    exit
fi

# Each new file is first copied beside its place, and each old one is kept until the service is proved.
prepare() { mkdir -p "${1%/*}" && cp --preserve=mode "$work/files$2" "$1.warden-new"; }
keep() { [ ! -e "$1" ] || ln -f "$1" "$1.warden-old"; }
switch() { if [ -e "$1.warden-new" ]; then mv -fT "$1.warden-new" "$1"; else rm -f "$1"; fi; }
switch_back() { if [ -e "$1.warden-old" ]; then mv -fT "$1.warden-old" "$1" 2> /dev/null; else rm -f "$1"; fi; true; }
tidy() { rm -f "$1.warden-new" "$1.warden-old" 2> /dev/null; true; }

finish() {
    status=$?
    set +e
    trap '' HUP INT TERM
    if [ $status != 0 ]; then
        say "FAILED while $step"
        [ -n "$root" ] || rm -f /run/warden/end-runs
        if [ -z "$is_switched" ]; then
            say "nothing was changed"
        elif [ -n "$is_upgrade" ]; then
            each "$work/all" switch_back
            if [ -z "$is_started" ] || /usr/lib/warden/setup start; then
                say "the earlier installation is back in place"
            else
                say "the earlier files are back in place, but their service does not start either"
            fi
        else
            [ -z "$is_started" ] || /usr/lib/warden/setup stop
            each "$work/all" switch_back
            reload_units
            say "what had been installed was removed"
        fi
    fi
    [ ! -f "$work/all" ] || each "$work/all" tidy
    remove_folders
    rm -rf "$work"
    exit $status
}

work=$(mktemp -d)
is_upgrade='' is_switched='' is_started=''
step='looking for the programs'
trap finish EXIT
trap 'exit 1' HUP INT TERM

require() { [ -x "$programs/$1" ] || fail "there is no $programs/$1; run \`cargo build --release\` first"; }
require warden
helpers=$("$programs/warden" helpers)
for program in wardend $helpers; do require "$program"; done
if [ -z "$root" ]; then
    step='checking this machine'
    command -v systemctl > /dev/null || fail "the service needs systemd; without it, warden works in user mode"
    "$programs/warden" probe
    step='checking the system policy and keys'
    "$programs/wardend" serve --check
    step='looking for live runs'
    check_live_runs "$("$programs/warden" protocol)" 'add --end-runs to end them now'
fi

step='gathering the files'
"$here/stage.sh" "$programs" "$work/files"
if [ -f "$root$list" ]; then is_upgrade=yes; fi
sort -u "$work/files$list" ${is_upgrade:+"$root$list"} > "$work/all"

step='copying the files'
each "$work/all" tidy
each "$work/files$list" prepare
each "$work/all" keep
is_switched=yes
each "$work/all" switch

if [ -n "$root" ]; then
    mkdir -p "$root/etc/warden/policy.d"
    policy=$root/etc/warden/policy.toml
    [ -e "$policy" ] || [ -L "$policy" ] || install -m 644 "$here/policy.toml" "$policy"
    say "the files are beneath $root; nothing was started"
    exit
fi
step='starting the service' is_started=yes
[ -n "$is_upgrade" ] || /usr/lib/warden/setup enable
/usr/lib/warden/setup start
step='proving the service'
/usr/lib/warden/setup prove
say "$(/usr/bin/warden --version) is installed; its policy is /etc/warden/policy.toml"
