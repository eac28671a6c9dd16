# shellcheck shell=bash
# The service as systemd and its administrator see it.

check_main_job() { main_job alice system; }

# A race reads no secret, and the gate finds files as a run with other mounts does.
check_files() {
    as alice 'head -c 9 /dev/zero > .env; ln -f .env twin; cc -w -pthread -o swap /mnt/fixtures/swap.c'
    gives 0 reached as alice './swap memory read file .env'
    gives 0 held as alice 'warden run --non-interactive -- ./swap memory read file .env'
    gives 1 'may hold secrets' as alice 'warden run --non-interactive -- cat twin'
    gives 0 '' systemd-run --quiet --wait --collect --uid alice --property PrivateTmp=yes \
        --working-directory /home/alice/project warden run -- sh -ec 'echo x > /tmp/own; test -s /tmp/own'
    [ ! -e /tmp/own ]
    as alice 'rm .env twin swap'
}

# Signals fail no call, a run's own IPC objects work, and /proc shows what it would.
check_calls() {
    as alice 'mkdir -p trial; cd trial; cc -w -pthread -o signals /mnt/fixtures/signals.c'
    gives 0 'failures 0, child 0' as alice 'cd trial; warden run -- ./signals storm'
    same "$(as alice 'cd trial; warden run -- ./signals blocking 2> /dev/null | grep -c Interrupted')" 6
    # shellcheck disable=SC2016 # expanded in the run
    gives 0 '0 refusals' as alice 'warden run -- sh -ec "ipcmk -M 64 > trial/id; ipcrm -m \$(cut -d: -f2 trial/id); ps -e; ls -lZ /etc; df"'
    as alice 'rm -r trial'
}

# The rule is written by a helper that runs as the card's user.
check_always() {
    at_hand alice
    as alice 'printf "TOKEN=1\n\0" > .env'
    begin secret alice 'exec warden run -- cat .env'
    as alice "warden approve --always $(card alice)"
    ends secret 0
    end approver-alice
    gives 0 TOKEN=1 as alice 'warden run --non-interactive -- cat .env'
    as alice 'rm .env ~/.config/warden/policy.toml'
}

check_status() {
    at_hand alice
    begin reset alice 'exec warden run -- git reset --hard'
    eventually prints 'Status: "1 run, 1 card waiting"' systemctl status wardend
    as alice "warden deny $(card alice)" 2> /dev/null
    ends reset 126
    end approver-alice
    eventually prints 'Status: "0 runs, 0 cards waiting"' systemctl status wardend
    eventually prints 'NFileDescriptorStore=0' systemctl show wardend

    echo 'mode = 3' > /etc/warden/policy.d/check.toml
    gives 1 '' systemctl reload wardend
    eventually prints 'last good policy is in force: /etc/warden/policy.d/check.toml:1' systemctl status wardend
    policy '[[command]]\nmatch = "id"\nverdict = "deny"'
    gives 126 check.toml as alice 'warden run -- id'

    # The socket starts a stopped service.
    systemctl stop wardend 2> /dev/null
    gives 0 'system mode' as alice 'warden run -- true'

    # The watchdog leaves an idle daemon alone, and replaces one that hangs.
    mkdir -p /run/systemd/system/wardend.service.d
    printf '[Service]\nWatchdogSec=2\nLimitCORE=0\nTimeoutAbortSec=1\n' > /run/systemd/system/wardend.service.d/check.conf
    systemctl daemon-reload
    systemctl restart wardend
    local pid
    pid=$(daemon)
    sleep 3
    same "$(daemon)" "$pid"
    kill -STOP "$pid"
    eventually is_serving_after "$pid"
    rm -r /run/systemd/system/wardend.service.d
    systemctl daemon-reload
    systemctl restart wardend
}

check_journald() {
    local run
    run=$(as alice "warden run -- sh -c '/bin/echo --token=hunter2 \"\$(printf \"a\\nMESSAGE=b\\033\")\"; git checkout-index -f' 2>&1 || true" |
        sed -n 's/^warden: run \([0-9a-f]*\),.*/\1/p')
    eventually prints 'run_end failed: exit 126' journalctl "WARDEN_RUN=$run"
    gives 0 'git checkout-index -f' journalctl "WARDEN_RUN=$run" WARDEN_STATUS=denied "WARDEN_UID=$(id -u alice)" --priority warning
    gives 0 "token=*** \$'a\\nMESSAGE=b\\x1b'" journalctl "WARDEN_RUN=$run" WARDEN_EVENT=exec
}

check_hardening() {
    systemd-analyze security --threshold=40 wardend.service | tail -1
    gives 0 $'CapBnd:\t0000000000000000' cat "/proc/$(daemon)/status"
    begin idle alice 'exec warden run -- sh -c "echo started; exec sleep 1000"'
    eventually has_said idle started
    local gate
    gate=$(run_field alice gate_pid)
    same "$(ps -o user= -p "$gate")" alice
    gives 0 $'CapPrm:\t0000000000080000' cat "/proc/$gate/status"
    gives 0 wardend-gate@ cat "/proc/$gate/cgroup"
    gives 1 'Permission denied' as alice "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"/run/warden/gate.sock\")'"
    gives 1 'Permission denied' as alice 'cat /var/lib/warden/journal/journal.key'
    end idle
}

# The daemon can start no program, and systemd starts none for it.
check_no_root_command() {
    gives 126 'Permission denied' nsenter --mount --target "$(daemon)" /usr/bin/true
    gives 0 '' test -S "/proc/$(daemon)/root/run/systemd/notify"
    gives 1 '' test -e "/proc/$(daemon)/root/run/systemd/private"
    gives 1 '' test -e "/proc/$(daemon)/root/run/dbus/system_bus_socket"
    same "$(busctl --json=short call org.freedesktop.DBus / org.freedesktop.DBus GetConnectionUnixUser s org.warden.Warden1 |
        jq '.data[0]')" "$(id -u warden-bus)"
    gives 1 'authentication required' setpriv --reuid warden-bus --regid warden-bus --clear-groups systemd-run --no-ask-password true
    local socket
    for socket in elevate bus; do
        gives 1 'Permission denied' as alice "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"/run/warden/$socket.sock\")'"
    done
}

check_custody() {
    policy ''
    local spoil key=/var/lib/warden/journal/journal.key
    for spoil in 'chmod g+w policy.d/check.toml' 'chown alice policy.d/check.toml' 'chmod o+w policy.d' \
        'ln -sf /home/alice/link policy.d/check.toml'; do
        ln -sf /etc/warden/policy.toml /home/alice/link
        (cd /etc/warden && $spoil)
        gives 1 'others than root' wardend serve --check
        gives 1 'kept the last good policy' wardend reload
        rm /etc/warden/policy.d/check.toml
        chmod 755 /etc/warden/policy.d
        policy ''
    done

    # A service that refuses to start says why, keeps its runs, and starts once that is put right.
    begin build alice "exec warden run -- sh -ec 'until [ -e go ]; do /bin/true; done'"
    eventually has_run alice
    chmod o+w $key
    gives 1 '' systemctl restart wardend
    gives 125 'journal.key can be changed by others' as bob 'warden run -- true'
    chmod 600 $key
    eventually systemctl is-active wardend
    touch /home/alice/project/go
    ends build 0
}

check_agent_unit() {
    useradd --system --create-home --home-dir /var/lib/claw claw
    cat > /etc/warden/agents/claw.env << 'END'
BOT_TOKEN=at work
COMMAND=sh -c 'printenv BOT_TOKEN > proof; git push --force; exec sleep 1000'
END
    systemctl start warden-agent@claw
    eventually prints 'git push --force' warden approve list
    same "$(cat /var/lib/warden-agent/claw/proof)" 'at work'
    same "$(warden runs --json | jq '.[0].uid')" "$(id -u claw)"
    systemctl stop warden-agent@claw
    same "$(systemctl show --value --property Result warden-agent@claw) $(pgrep -cu claw -x sleep || true)" 'success 0'
}
