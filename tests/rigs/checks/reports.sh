# shellcheck shell=bash
# What reaches the administrator through systemd and the bus.

check_refusal_line() {
    systemd-run --quiet --wait --unit refusing --uid alice --working-directory /home/alice/project \
        warden run --non-interactive -- sh -c 'git checkout-index -f; sleep 1'
    eventually prints 'warden: refused `git checkout-index -f' journalctl --unit refusing
}

check_alerts() {
    systemctl stop wardend 2> /dev/null
    rm /var/lib/warden/journal/journal.key
    systemctl start wardend
    local lost='journal.key, was removed'
    eventually prints "$lost" systemctl show --property StatusText wardend
    eventually prints "$lost" journalctl --unit wardend --priority warning
    gives 0 "$lost" as alice "$(bus GetStatus)"
    gives 0 "$lost" as alice "$(property Alerts)"
    gives 0 "$lost" as alice "$(property JournalError)"
    gives 0 'Its key changed' warden audit verify
    gives 0 "$lost" wardend acknowledge
    same "$(as alice "$(property Alerts)")" 'as 0'
    eventually prints 'Status: "0 runs, 0 cards waiting"' systemctl status wardend
}
