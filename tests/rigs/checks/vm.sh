#!/bin/bash
# Runs the checks of tests/rigs/vm, inside it. Usage: vm.sh [CHECK…]
cd /mnt/checks || exit
WAIT_TIMEOUT=180
. ./lib.sh
. ./unit.sh
. ./network.sh
. ./bus.sh
. ./users.sh
. ./survival.sh
. ./phone.sh
. ./doctor.sh
. ./overnight.sh
. ./isolated.sh

# Debian's policy denies its own getty a capability on 6.12, with or without warden.
denials() {
    journalctl --boot --output cat _TRANSPORT=audit + _TRANSPORT=kernel + _COMM=dbus-daemon |
        { grep -E 'avc: +denied|SELINUX_ERR' | grep -v 'comm="agetty"' || true; }
}
label() { stat --format %C "$1" | cut -d: -f3; }
domain() { cut -d: -f3 "/proc/$1/attr/current"; }

check_user_mode() {
    install -t /usr/local/bin /mnt/bin/*
    main_job bob user
    kill "$(as bob 'wardend status --json' | jq .pid)"
    rm /usr/local/bin/warden*
}

check_install() { gives 0 'a denied command was refused' /mnt/packaging/install.sh --bin /mnt/bin; }

check_labels() {
    begin idle alice 'exec warden run -- sh -c "echo started; exec sleep 1000"'
    eventually has_said idle started
    same "$(domain "$(daemon)") $(domain "$(run_field alice gate_pid)")" 'wardend_t wardend_gate_t'
    same "$(label /etc/warden/policy.toml)" wardend_conf_t
    same "$(label /var/lib/warden/journal/journal.jsonl)" wardend_journal_t
    same "$(label /var/lib/warden/journal/journal.key)" wardend_key_t
    same "$(label /var/lib/warden/phone/devices.json) $(domain "$(helper)")" 'wardend_key_t wardend_web_t'
    same "$(domain "$(pgrep -x warden-bus)")" wardend_bus_t
    same "$(restorecon -nRv /etc/warden /var/lib/warden /run/warden)" ''
    end idle
}

check_no_denial() { sleep 2; same "$(denials | tail -n +$((at_boot + 1)))" ''; }

# try_as TYPE FILE: has root read the file, with a program of that type and so in that program's domain.
try_as() {
    chcon --type "$1" /usr/local/bin/reader
    systemd-run --quiet --wait --collect /usr/local/bin/reader -c1 "$2"
}

check_confined() {
    install /usr/bin/head /usr/local/bin/reader
    gives 0 '' try_as bin_t /etc/shadow
    gives 0 '' try_as wardend_exec_t /var/lib/warden/journal/journal.key
    gives 1 '' try_as wardend_exec_t /etc/shadow
    gives 0 '' try_as wardend_gate_exec_t /etc/passwd
    gives 1 '' try_as wardend_gate_exec_t /etc/shadow
    gives 1 '' try_as wardend_gate_exec_t /var/lib/warden/journal/journal.key
    gives 1 '' try_as wardend_gate_exec_t /var/lib/warden/journal/journal.jsonl
    gives 1 '' try_as wardend_web_exec_t /var/lib/warden/phone/devices.json
    # Which also shows that a denial would have been seen.
    eventually prints 'wardend_gate_t' denials
}

same "$(getenforce) $(cat /proc/sys/kernel/yama/ptrace_scope)" 'Enforcing 1'
echo "$(uname -r), SELinux enforcing, ptrace_scope 1"
at_boot=$(denials | wc -l)
if [ $# -gt 0 ]; then
    run_checks install "$@"
else
    run_checks user_mode install main_job files calls always network phone labels bus_reads polkit bus_signals \
        checkpoints isolated_run cgroup agent_unit gate_replaced stop elevate no_denial confined doctor_unit
fi
same "$(getenforce)" Enforcing
