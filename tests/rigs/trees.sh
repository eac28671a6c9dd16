# shellcheck shell=sh
# Sourced by the rigs: builds the Debian 12 trees that they boot, once, and keeps them in $trees.

trees=${WARDEN_RIG:-/var/cache/warden-rig}
export DEBIAN_FRONTEND=noninteractive

# The mirror that apt uses here. On other systems there is none, and debootstrap takes its default.
mirror() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Release: bookworm' | head -1
}

backports() { sed 's/ bookworm / bookworm-backports /' "$trees/base/etc/apt/sources.list"; }

# in_tree TREE COMMAND…
in_tree() {
    unshare --mount --pid --fork --mount-proc="$1/proc" chroot "$@"
}

# systemd, D-Bus, polkit, a C toolchain and three users, of whom carol is in the group reviewers.
base_tree() {
    [ ! -d "$trees/base" ] || return 0
    echo "Building a Debian 12 tree in $trees"
    rm -rf "$trees/draft"
    mkdir -p "$trees"
    debootstrap --variant=minbase \
        --include=systemd,systemd-sysv,dbus,dbus-user-session,polkitd,libpam-systemd,procps,man-db,git,gcc,libc6-dev,make,jq,openssl,python3-gi \
        bookworm "$trees/draft" "$(mirror)" > "$trees/base.log"
    # shellcheck disable=SC2016 # expanded in the tree
    in_tree "$trees/draft" sh -ec '
        groupadd reviewers
        for user in alice bob carol; do useradd --create-home --shell /bin/bash $user; done
        usermod --append --groups reviewers carol
        apt-get clean'
    mv "$trees/draft" "$trees/base"
}

# The same with SELinux, and the kernels 6.1 and 6.12.
selinux_tree() {
    [ ! -d "$trees/selinux" ] || return 0
    base_tree
    echo "Adding SELinux and two kernels"
    rm -rf "$trees/draft"
    cp -a "$trees/base" "$trees/draft"
    backports > "$trees/draft/etc/apt/sources.list.d/backports.list"
    in_tree "$trees/draft" sh -ec '
        apt-get update
        apt-get install -y --no-install-recommends udev kmod linux-image-cloud-amd64 \
            selinux-policy-default selinux-policy-dev policycoreutils
        apt-get install -y --no-install-recommends -t bookworm-backports linux-image-cloud-amd64
        apt-get clean' > "$trees/selinux.log" 2>&1
    mv "$trees/draft" "$trees/selinux"
}

# add_packages FOLDER: puts there what the doctor's checks install, each package in a folder with all that it needs.
add_packages() {
    if [ ! -d "$trees/packages" ]; then
        echo "Downloading the packages for the doctor's checks"
        draft=$(mktemp -d "$trees/packages.XXXXXX")
        cp -a "$trees/base" "$draft/root"
        # shellcheck disable=SC2016 # expanded in the tree
        in_tree "$draft/root" sh -ec '
            apt-get update
            for name in cron iproute2 dnsmasq-base systemd-resolved systemd-timesyncd network-manager rfkill dnf createrepo-c rpm; do
                apt-get install -y --no-install-recommends --download-only $name
                mkdir -p /packages/$name
                mv /var/cache/apt/archives/*.deb /packages/$name
            done' > "$trees/packages.log" 2>&1
        mv "$draft/root/packages" "$trees/packages"
        rm -rf "$draft"
    fi
    cp -r "$trees/packages" "$1"
}

# Builds the programs unless WARDEN_BIN names them, and starts the calling rig again as root.
become_root() {
    if [ -z "${WARDEN_BIN:-}" ]; then
        cargo build --locked --release --bins
        WARDEN_BIN=$(realpath "${CARGO_TARGET_DIR:-target}/release")
        export WARDEN_BIN
    fi
    [ "$(id -u)" = 0 ] || exec sudo --preserve-env=WARDEN_BIN,WARDEN_RIG "$@"
}

# Fills a folder with all that a rig's machine gets: the programs, and what installs and checks them.
pack() {
    for program in warden wardend $("$WARDEN_BIN/warden" helpers); do
        install -D --strip -t "$1/bin" "$WARDEN_BIN/$program"
    done
    cp -r ./*.md packaging systemd selinux docs tests/rigs/checks tests/fixtures "$1"
    chmod -R a+rX "$1"
}

# Debian's Prometheus, unpacked and not installed.
prometheus_tree() {
    [ ! -d "$trees/prometheus" ] || return 0
    echo "Fetching Prometheus"
    rm -rf "$trees/draft"
    cp -a "$trees/base" "$trees/draft"
    # shellcheck disable=SC2016 # expanded in the tree
    in_tree "$trees/draft" sh -ec 'cd /tmp; apt-get update; apt-get download prometheus
        for package in *.deb; do dpkg --extract "$package" /opt/prometheus; done' > "$trees/prometheus.log" 2>&1
    mv "$trees/draft/opt/prometheus" "$trees/prometheus"
    rm -rf "$trees/draft"
}
