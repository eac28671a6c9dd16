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

# incident CODE: the state and the results of the one incident that the last doctor has reported.
incident() {
    grep '^{' /tmp/job.doctor | jq -r --arg code "$1" \
        '.incidents[] | select(.symptom.code == $code) | [.state, (.attempts[] | .result // "none")] | join(" ")'
}
doctor() { begin doctor alice 'exec warden doctor --repair --json'; }

check_doctor() {
    entitle alice
    service demo 'sleep 1000'
    echo 'services = ["demo"]' | install --mode 644 /dev/stdin /etc/warden/doctor.toml
    rm -f /etc/resolv.conf
    systemctl start demo
    same "$(as alice 'warden doctor --json' | jq -c '[(.readings | length), .symptoms]')" '[16,[]]'
    at_hand alice

    systemctl stop demo
    doctor
    approves 'systemctl restart demo.service'
    ends doctor 0
    same "$(incident SERVICE.STOPPED)" 'resolved worked'

    systemctl --quiet mask --now demo
    begin doctor alice 'exec warden doctor --watch --json'
    approves 'systemctl unmask demo.service'
    approves 'systemctl restart demo.service'
    eventually has_said doctor 'not running: resolved'
    end doctor
    same "$(incident SERVICE.MASKED), $(incident SERVICE.STOPPED)" 'resolved worked, resolved worked'

    local before
    before=$(entries --event action)
    systemctl stop demo
    doctor
    card alice > /dev/null
    systemctl start demo
    ends doctor 0
    same "$(incident SERVICE.STOPPED) $(entries --event action) $(as alice 'warden approve list --json')" "cleared none $before []"

    service cups 'sleep 1000'
    systemctl start cups
    begin doctor alice 'exec warden doctor --repair ask printing hangs'
    approves 'systemctl restart cups.service'
    ends doctor 0
    has_said doctor 'it worked'

    # The first repair fails, and the next one differs.
    mkdir -p /srv/small
    mount -t tmpfs -o size=1M small /srv/small
    head -c 1000K /dev/zero > /srv/small/old
    echo 'e /srv/small - - - 0' > /etc/tmpfiles.d/small.conf
    doctor
    approves 'apt-get clean'
    approves 'systemd-tmpfiles --clean'
    ends doctor 0
    same "$(incident SYS.DISK_LOW)" 'resolved did_not_work worked'
    umount /srv/small

    # A stand-in for systemd-resolved, which answers every query.
    echo 'import socket
server = socket.socket(type=socket.SOCK_DGRAM); server.bind(("127.0.0.53", 53))
while True: server.sendto(*server.recvfrom(512))' > /srv/resolver.py
    service systemd-resolved 'python3 /srv/resolver.py'
    systemctl --quiet disable systemd-resolved
    echo 'nameserver 127.0.0.53' | install --mode 644 /dev/stdin /etc/resolv.conf
    doctor
    approves 'systemctl restart systemd-resolved.service'
    ends doctor 0
    same "$(incident NET.DNS.FAILURE)" 'resolved worked'
    systemctl stop systemd-resolved
    end approver-alice
    rm /etc/resolv.conf /etc/warden/doctor.toml /etc/tmpfiles.d/small.conf
}
