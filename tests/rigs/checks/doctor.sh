# shellcheck shell=bash
# Actions as root, and the doctor's repairs.

# service NAME COMMAND: an enabled service that is not running.
service() {
    printf '[Service]\nExecStart=%s\n[Install]\nWantedBy=multi-user.target\n' "$2" > "/usr/lib/systemd/system/$1.service"
    systemctl daemon-reload
    systemctl --quiet enable "$1"
}
entitle() { groupadd --force warden-elevate; usermod --append --groups warden-elevate "$1"; }
# approves TEXT: alice's card shows this command, and she says yes.
approves() {
    local id
    id=$(card alice)
    same "$(as alice 'warden approve list --json' | jq -r '.[0].what')" "$1"
    as alice "warden approve $id" 2> /dev/null
}

check_elevate() {
    service demo 'sleep 1000'
    entitle alice
    local ask='warden elevate sys.service.restart unit=demo'
    gives 16 'members of these groups' as bob "$ask"
    gives 16 'no listed action' as alice 'warden elevate shell command=id'
    gives 16 'no action may touch' as alice 'warden elevate sys.service.restart unit=wardend'
    gives 10 'nobody is at hand' as alice "$ask"
    same "$(as alice 'warden approve list --json')" '[]'
    at_hand alice
    gives 0 'gives another command' as alice "python3 -c 'import json, socket
link = socket.socket(socket.AF_UNIX); link.connect(\"/run/warden/wardend.sock\"); lines = link.makefile(); lines.readline()
wish = dict(action=\"sys.service.restart\", parameters=dict(unit=\"demo\"), argv=[\"id\"], reason=\"\", chooser=\"\")
link.sendall(json.dumps(dict(elevate=dict(wish=wish, run=None))).encode() + b\"\\n\"); print(lines.readline())'"
    begin agent alice "exec warden run -- $ask"
    as alice "warden deny $(card alice)" 2> /dev/null
    ends agent 11
    gives 3 inactive systemctl is-active demo
    begin agent alice "exec warden run -- $ask"
    approves 'systemctl restart demo.service'
    ends agent 0
    has_said agent 'it worked'
    gives 0 active systemctl is-active demo
    same "$(entries --event action)" 1

    mkdir -p /srv/tool/DEBIAN /srv/apt
    printf 'Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: rig\nDescription: a fixture\n' > /srv/tool/DEBIAN/control
    dpkg-deb --build /srv/tool /srv/apt/tool.deb > /dev/null
    { cat /srv/tool/DEBIAN/control; echo 'Filename: ./tool.deb'; stat -c 'Size: %s' /srv/apt/tool.deb; } > /srv/apt/Packages
    echo "SHA256: $(sha256sum < /srv/apt/tool.deb | cut -c-64)" >> /srv/apt/Packages
    echo 'deb [trusted=yes] file:/srv/apt ./' > /etc/apt/sources.list
    begin agent alice "exec warden run -- sh -c 'warden elevate pkg.apt.update && warden elevate pkg.apt.install package=tool'"
    approves 'apt-get update'
    eventually has_said agent 'could not tell'
    as alice "warden approve $(card alice)" 2> /dev/null
    ends agent 0
    has_said agent 'it worked'
    gives 0 'ok installed' dpkg --status tool

    gives 0 paired python3 device.py pair /tmp/pocket --user alice
    begin agent alice "exec $ask"
    eventually python3 device.py answer /tmp/pocket once
    ends agent 0
    gives 0 revoked wardend devices revoke Rig

    mkdir -p /etc/warden/actions.d
    printf '[[action]]\nid = "mark"\neffect = "marks"\nrisk = "low"\nargv = ["touch", "/run/mark-{n}"]\nparameters = { n = { between = [1, 9] } }
test = { says = "it is marked", argv = ["test", "-e", "/run/mark-{n}"] }\n' | install --mode 644 /dev/stdin /etc/warden/actions.d/mark.toml
    gives 16 'from 1 to 9' as alice 'warden elevate mark n=10'
    # What the administrator changes while the card waits is not what was approved.
    begin mark alice 'exec warden elevate mark n=1'
    card alice > /dev/null
    sed -i 's/mark-/other-/' /etc/warden/actions.d/mark.toml
    approves 'touch /run/mark-1'
    ends mark 16
    end approver-alice
    as alice "(sleep 2; printf 'y\r'; sleep 5) | script -qec 'warden elevate mark n=2' /dev/null" > /dev/null
    same "$(stat -c '%U %n' /run/mark-* /run/other-* 2> /dev/null || true)" 'root /run/other-2'
    rm -r /etc/warden/actions.d
}

install_folder() { DEBIAN_FRONTEND=noninteractive dpkg --install --skip-same-version "$1"/*.deb &> /tmp/job.dpkg; }
# add PACKAGE…: installs Debian's own, from the rig's folder.
add() {
    local name
    # A package that needs another to be set up first fails in the first round.
    for name; do install_folder "/mnt/packages/$name" || install_folder "/mnt/packages/$name"; done
}
remove() { dpkg --purge "$@" &> /tmp/job.dpkg; }
forget() {
    local name
    for name; do
        systemctl --quiet disable --now "$name"
        rm "/usr/lib/systemd/system/$name.service"
    done
    systemctl daemon-reload
    systemctl reset-failed
}
has_failed() { systemctl is-failed "$1"; }
# readable FILE: writes standard input there, for all to read.
readable() { install -D --mode 644 /dev/stdin "$1"; }

# The state and the results of each incident that the last doctor has reported.
incidents() { grep '^{' /tmp/job.doctor | jq -r '.incidents[] | [.state, (.attempts[] | .result // "none")] | join(" ")'; }
doctor() { begin doctor alice "exec warden doctor --repair --json $*"; }
# shows_card TEXT: prints the id of alice's waiting card for this command.
shows_card() { as alice 'warden approve list --json' | jq -e --arg what "$1" 'map(select(.waiting and .what == $what))[0].id // empty' -r; }
approves_next() { eventually shows_card "$1"; as alice "warden approve $(shows_card "$1")" 2> /dev/null; }
# repaired_by COMMAND…: the doctor that has been started proposes just these, each works, and the fault is gone.
repaired_by() {
    local command expected=resolved
    for command; do
        approves_next "$command"
        expected+=' worked'
    done
    ends doctor 0
    same "$(incidents)" "$expected"
}
# needs_person TEXT…: the doctor proposes nothing, and says each of these.
needs_person() {
    local text
    doctor
    ends doctor 3
    same "$(incidents | sort -u)" needs_technician
    for text in 'needs a person' "$@"; do has_said doctor "$text" || fail "the doctor did not say: $text"; done
}
begin_doctor_check() {
    entitle alice
    usermod --append --groups systemd-journal alice
    rm -f /etc/resolv.conf
    systemctl reset-failed
    at_hand alice
}

check_doctor() {
    begin_doctor_check
    add cron
    systemctl start cron
    same "$(as alice 'warden doctor --json' | jq -c '[(.readings | length), .symptoms]')" '[16,[]]'
    gives 0 'active (running), enabled' as alice 'warden doctor'
    gives 0 'no fault in cron.service' as alice 'warden doctor ask "cron is not running"'
    doctor ask cron hangs
    approves 'systemctl restart cron.service'
    ends doctor 0

    systemctl stop cron
    gives 3 '!  sys.services' as alice 'warden doctor'
    doctor ask '"cron is not running"'
    repaired_by 'systemctl restart cron.service'

    # Unmasked, it would be disabled and so show no symptom, but it is not repaired until it runs.
    systemctl --quiet disable --now cron
    systemctl --quiet mask cron
    doctor
    approves 'systemctl unmask cron.service'
    as alice "warden deny $(eventually shows_card 'systemctl restart cron.service'; shows_card 'systemctl restart cron.service')" 2> /dev/null
    ends doctor 3
    same "$(incidents)" 'declined worked declined'
    systemctl --quiet mask --runtime cron
    doctor
    repaired_by 'systemctl unmask --runtime cron.service' 'systemctl restart cron.service'
    systemctl stop cron
    begin enable alice 'exec warden elevate sys.service.enable unit=cron'
    approves 'systemctl enable --now cron.service'
    ends enable 0

    local before
    before=$(entries --event action)
    systemctl stop cron
    doctor
    card alice > /dev/null
    systemctl start cron
    ends doctor 0
    same "$(incidents) $(entries --event action) $(as alice 'warden approve list --json')" "cleared none $before []"
    remove cron

    systemctl --quiet mask cups 2> /dev/null
    needs_person 'no unit file under its mask'
    systemctl --quiet unmask cups
    end approver-alice
}

check_doctor_services() {
    begin_doctor_check
    # Nobody watches this one, so only the words lead to it.
    service shop 'sh /srv/shop.sh'
    echo 'exec sleep 1000' | readable /srv/shop.sh
    doctor ask '"The Shop is down!"'
    repaired_by 'systemctl restart shop.service'
    systemctl kill --signal KILL shop
    eventually has_failed shop
    doctor
    repaired_by 'systemctl restart shop.service'

    printf '%s\n' "printf 'error: bad port \\033[2J in /srv/shop.conf\\n'; exit 78" | readable /srv/shop.sh
    systemctl restart shop
    eventually has_failed shop
    needs_person 'exited with status 78' 'error: bad port \x1b[2J in /srv/shop.conf' 'would fail again'
    gives 1 '' grep $'\e' /tmp/job.doctor
    gives 3 'can read nothing of its log' as bob 'warden doctor'
    echo 'exec sleep 1000' | readable /srv/shop.sh
    doctor
    repaired_by 'systemctl restart shop.service'

    service till /srv/absent
    systemctl start till
    eventually has_failed till
    systemctl --quiet add-requires shop.service till.service
    echo 'services = ["shop"]' | readable /etc/warden/doctor.toml
    systemctl stop shop
    needs_person 'its program /srv/absent does not exist' 'it requires till.service'
    rm -r /etc/systemd/system/shop.service.requires /etc/warden/doctor.toml
    systemctl daemon-reload
    sed -i 's|/srv/absent|sleep 1000\nRestart=always\nRestartSec=1|' /usr/lib/systemd/system/till.service
    doctor
    repaired_by 'systemctl daemon-reload' 'systemctl restart till.service'

    sed -i 's|sleep 1000|sh -c "echo no database; sleep 1; exit 1"|' /usr/lib/systemd/system/till.service
    systemctl daemon-reload
    systemctl restart till
    eventually prints NRestarts=3 systemctl show till
    needs_person 'fails again and again' 'its log: no database'
    forget till

    printf '[Unit]\nConditionPathExists=/srv/licence\n' >> /usr/lib/systemd/system/shop.service
    systemctl daemon-reload
    systemctl stop shop
    gives 3 'not met: ConditionPathExists=/srv/licence' as alice 'warden doctor ask shop'
    touch /srv/licence
    # It starts, and only then fails.
    echo 'sleep 5; echo out of stock; exit 1' | readable /srv/shop.sh
    doctor ask shop
    approves 'systemctl restart shop.service'
    ends doctor 3
    same "$(incidents)" 'unresolved did_not_work'
    has_said doctor 'its log: out of stock'
    echo 'exec sleep 1000' | readable /srv/shop.sh

    printf '[Unit]\nStartLimitIntervalSec=1h\nStartLimitBurst=2\n' >> /usr/lib/systemd/system/shop.service
    systemctl daemon-reload
    while systemctl restart shop 2> /dev/null; do :; done
    doctor
    repaired_by 'systemctl reset-failed shop.service' 'systemctl restart shop.service'
    forget shop
    end approver-alice
}

# small FOLDER OPTIONS
small() { mkdir -p "$1"; mount -t tmpfs -o "mode=755,$2" small "$1"; }
fill() { mkdir -p "${1%/*}"; head -c "$2" /dev/zero > "$1"; }

check_doctor_disks() {
    begin_doctor_check
    small /srv/small size=1M
    fill /srv/small/video 600K
    for name in {1..90}; do fill "/srv/small/mail/$name" 4K; done
    sleep 0.05
    fill $'/srv/small/new\e[2J' 40K
    needs_person '600.0 KiB, /srv/small/video' '360.0 KiB, /srv/small/mail/' '40.0 KiB, /srv/small/new\x1b[2J' 'would free nothing'
    # A rule for the folder is not enough while its files are young.
    echo 'e /srv/small/mail - - - 1d' | readable /etc/tmpfiles.d/small.conf
    needs_person
    echo 'e /srv/small/mail - - - 1s' | readable /etc/tmpfiles.d/small.conf
    doctor ask no space left
    repaired_by 'systemd-tmpfiles --clean'
    rm -r /etc/tmpfiles.d/small.conf /srv/small/*

    chmod 777 /srv/small
    begin holder alice 'exec 3> /srv/small/gone; head -c 1000K /dev/zero >&3; rm /srv/small/gone; echo held; exec sleep 1000'
    eventually has_said holder held
    needs_person '/srv/small/gone (deleted), held open by sleep'
    end holder
    fill /srv/small/closed/file 1000K
    chmod 700 /srv/small/closed
    needs_person 'cannot read /srv/small/closed'
    umount /srv/small

    small /srv/small size=1M,nr_inodes=200
    mkdir /srv/small/sessions
    touch /srv/small/sessions/{1..195}
    needs_person 'of its inodes' '196 files, /srv/small/sessions/'
    umount /srv/small

    small /var/cache/apt size=1M
    fill /var/cache/apt/archives/small.deb 8K
    fill /var/cache/apt/other 1000K
    needs_person 'would free about 8.0 KiB'
    mv /var/cache/apt/other /var/cache/apt/archives/large.deb
    doctor
    repaired_by 'apt-get clean'
    umount /var/cache/apt

    journalctl --relinquish-var
    small /var/log/journal size=160M
    printf '[Journal]\nSystemMaxUse=1G\nSystemKeepFree=1K\nSystemMaxFileSize=8M\nCompress=no\n' | readable /run/systemd/journald.conf.d/large.conf
    systemd-tmpfiles --create --prefix /var/log/journal
    systemctl restart systemd-journald
    journalctl --flush
    while (($(df --output=pcent /var/log/journal | tr -dc 0-9) < 93)); do
        head -c 2M /dev/urandom | base64 --wrap 40000 | systemd-cat
        journalctl --sync
    done
    doctor
    repaired_by 'journalctl --rotate --vacuum-size=100M'
    journalctl --relinquish-var
    umount --lazy /var/log/journal
    rm /run/systemd/journald.conf.d/large.conf
    journalctl --flush
    end approver-alice
}

check_doctor_own_actions() {
    begin_doctor_check
    readable /etc/warden/actions.d/own.toml << 'END'
[[action]]
id = "cache.drop"
effect = "empties a site's cache"
risk = "low"
argv = ["rm", "-r", "/srv/small/{site}"]
parameters = { site = { one_of = ["absent", "tiny", "shop"] } }
symptoms = ["SYS.DISK_LOW"]
test = { says = "the cache is gone", argv = ["test", "!", "-e", "/srv/small/{site}"] }

[[action]]
id = "lock.remove"
effect = "removes a stale lock"
risk = "low"
argv = ["rm", "/run/{program}.lock"]
parameters = { program = "name" }
symptoms = ["SERVICE.STOPPED"]
when = { says = "its lock is left", argv = ["test", "-e", "/run/{program}.lock"] }
prepares = true

[[action]]
id = "other.restart"
effect = "restarts another service than the one that has failed"
risk = "low"
argv = ["systemctl", "restart", "{which}"]
parameters = { which = { one_of = ["systemd-logind"] } }
symptoms = ["SERVICE.STOPPED"]
END
    small /srv/small size=1M
    fill /srv/small/tiny/file 8K
    fill /srv/small/shop/file 1000K
    doctor
    repaired_by 'rm -r /srv/small/shop'
    fill /srv/small/other 1000K
    needs_person 'passes already'
    umount /srv/small

    service locker 'sh -c "test ! -e /run/locker.lock && exec sleep 1000"'
    touch /run/locker.lock
    systemctl start locker
    eventually has_failed locker
    gives 3 'proposed by the rules: rm' as alice 'warden doctor'
    rm /run/locker.lock
    needs_person 'its lock is left'
    touch /run/locker.lock
    systemctl restart locker
    eventually has_failed locker
    doctor
    repaired_by 'rm /run/locker.lock' 'systemctl restart locker.service'
    forget locker
    rm -r /etc/warden/actions.d
    end approver-alice
}

# router ADDRESS: a DHCP and DNS server at the far end of eth0, which names this address as the gateway.
router() {
    systemctl stop router 2> /dev/null || true
    ip -n far address flush dev far0
    ip -n far address add 10.7.0.254/24 dev far0
    ip -n far address add "$1/24" dev far0
    systemd-run --quiet --collect --unit router --property NetworkNamespacePath=/run/netns/far dnsmasq --keep-in-foreground --no-resolv \
        --address='/#/' --no-ping --dhcp-authoritative --dhcp-leasefile=/run/leases --dhcp-range=10.7.0.10,10.7.0.20 \
        --dhcp-option="option:router,$1" --dhcp-option=option:dns-server,10.7.0.254
}
is_online() { [[ $(ip route) = *default* ]]; }

check_doctor_network() {
    begin_doctor_check
    echo 'nameserver 127.0.0.53' | readable /etc/resolv.conf
    needs_person 'systemd-resolved is not installed'

    add iproute2 dnsmasq-base systemd-resolved
    ip netns add far
    ip link add eth0 type veth peer far0 netns far
    ip -n far link set far0 up
    router 10.7.0.1
    printf '[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n' | readable /run/systemd/network/eth0.network
    systemctl start systemd-networkd systemd-resolved
    eventually is_online
    eventually as alice 'warden doctor'

    systemctl stop systemd-resolved
    doctor ask "'names do not resolve'"
    repaired_by 'systemctl restart systemd-resolved.service'
    begin flush alice 'exec warden elevate net.dns.flush'
    approves 'resolvectl flush-caches'
    ends flush 0
    # It runs, and no longer listens.
    printf '[Resolve]\nDNSStubListener=no\n' | readable /run/systemd/resolved.conf.d/deaf.conf
    systemctl restart systemd-resolved
    rm /run/systemd/resolved.conf.d/deaf.conf /etc/resolv.conf
    echo 'nameserver 127.0.0.53' | readable /etc/resolv.conf
    doctor
    repaired_by 'systemctl restart systemd-resolved.service'
    systemctl stop router
    resolvectl flush-caches
    needs_person 'none of its servers answers'
    systemctl --quiet disable --now systemd-resolved
    echo 'nameserver 10.7.0.254' | readable /etc/resolv.conf

    router 10.7.0.2
    ip neighbour flush dev eth0
    doctor
    repaired_by 'networkctl renew eth0'
    ip link set eth0 down
    doctor
    repaired_by 'ip link set dev eth0 up'
    ip -n far link set far0 down
    needs_person 'look at its cable'
    ip -n far link set far0 up

    systemctl stop systemd-networkd.socket systemd-networkd
    rm -r /run/systemd/network/eth0.network /run/systemd/netif
    ip address flush dev eth0
    add network-manager
    systemctl start NetworkManager
    nmcli connection add type ethernet ifname eth0 ipv6.method disabled > /dev/null
    eventually is_online
    nmcli device disconnect eth0 > /dev/null
    doctor
    repaired_by 'nmcli device connect eth0'

    systemctl stop router NetworkManager
    remove network-manager systemd-resolved
    ip link delete eth0
    ip netns delete far
    rm -f /etc/resolv.conf
    end approver-alice
}

has_notice() { as alice 'warden approve list --json' | jq -e --arg text "$1" 'any(.waiting and (.reason | contains($text)))'; }
has_no_card() { [ "$(as alice 'warden approve list --json')" = '[]' ]; }

check_doctor_unit() {
    entitle alice
    systemctl reset-failed
    service shop 'sleep 1000'
    echo 'services = ["shop"]' | readable /etc/warden/doctor.toml
    systemctl --quiet enable --now warden-doctor@alice
    # A card that has reached nobody is raised again once there is a phone.
    eventually prints 'nobody is at hand' journalctl --unit warden-doctor@alice
    gives 0 paired python3 device.py pair /tmp/pager --user alice
    eventually shows_card 'systemctl restart shop.service'

    # The waiting card holds up no other, and a fault that needs a person has one too.
    small /srv/small size=1M
    fill /srv/small/video 1000K
    eventually has_notice /srv/small/video
    umount /srv/small
    eventually eval '! has_notice /srv/small/video'

    kill_daemon
    patience=$((patience * 2))
    eventually shows_card 'systemctl restart shop.service'
    patience=$((patience / 2))
    eventually python3 device.py answer /tmp/pager once
    eventually prints 'is not running: resolved' journalctl --unit warden-doctor@alice
    gives 0 active systemctl is-active shop
    eventually has_no_card
    systemctl --quiet disable --now warden-doctor@alice
    gives 0 revoked wardend devices revoke Rig
    forget shop
    rm /etc/warden/doctor.toml
}

# elevates TEXT COMMAND ACTION…: the action's card shows this command, and after a yes warden says this.
elevates() {
    begin elevate alice "exec warden elevate ${*:3}"
    approves "$2"
    eventually has_said elevate "$1"
}

check_dnf() {
    entitle alice
    at_hand alice
    add rpm createrepo-c dnf
    printf 'Name: tool\nVersion: 1\nRelease: 1\nSummary: a fixture\nLicense: MIT\nBuildArch: noarch\n%%description\n%%files\n' > /srv/tool.spec
    rpmbuild -bb --define '_rpmdir /srv/dnf' /srv/tool.spec &> /tmp/job.rpm
    createrepo_c --quiet /srv/dnf
    printf '[main]\nreleasever=1\n[rig]\nname=rig\nbaseurl=file:///srv/dnf\ngpgcheck=0\n' | readable /etc/dnf/dnf.conf
    # Debian's rpm keeps a database for each account.
    echo '%_dbpath /var/lib/rpm' | readable /etc/rpm/macros
    elevates 'it worked' 'dnf install --assumeyes tool' pkg.dnf.install package=tool
    rpm --erase tool 2> /dev/null
    end approver-alice
}

# These act on the kernel and the drives, which a container shares with its host. So only the VM runs them,
# and only by name, since this check has not yet got past its first action.
check_machine_actions() {
    systemd-detect-virt --vm --quiet
    entitle alice
    at_hand alice
    add systemd-timesyncd rfkill
    timedatectl set-ntp false
    elevates 'could not tell' 'fstrim --all' storage.trim
    elevates 'could not tell' 'udevadm trigger --action=add --settle' dev.rescan
    # The VM has no time server to reach, and no radio.
    elevates 'it did not work' 'timedatectl set-ntp true' time.resync
    same "$(timedatectl show --value --property NTP)" yes
    elevates 'warden: it ' 'rfkill unblock wlan' net.wifi.unblock
    cat /tmp/job.elevate
    end approver-alice
}
