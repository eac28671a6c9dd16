# shellcheck shell=bash
# The D-Bus interface and polkit.

property() { echo "busctl get-property org.warden.Warden1 /org/warden/Warden1 org.warden.Warden1 $*"; }
# polkit_says RESULT: for alice's every warden action. With no result, the defaults hold.
polkit_says() {
    rm -f /etc/polkit-1/rules.d/10-check.rules
    [ $# = 0 ] || cat > /etc/polkit-1/rules.d/10-check.rules << END
polkit.addRule(function (action, subject) {
    if (action.id.indexOf("org.warden.Warden1.") == 0 && subject.user == "alice") return "$1";
});
END
    systemctl restart polkit
}

check_bus_reads() {
    gives 0 '.AnswerCard' as alice 'busctl introspect org.warden.Warden1 /org/warden/Warden1'
    gives 0 'name="answer"' as alice 'busctl introspect --xml-interface org.warden.Warden1 /org/warden/Warden1'
    same "$(as alice "$(bus GetStatus)" | jq '.data[0].pid.data')" "$(daemon)"
    same "$(as alice "$(bus GetJournalHead)" | jq -r '.data[1]')" "$(warden audit export | jq -r '.[-1].hash')"

    as alice 'mkdir -p ~/.config/warden; printf "[[command]]\nmatch = \"id\"\nverdict = \"deny\"\n" > ~/.config/warden/policy.toml'
    gives 0 '"deny"' as alice "$(bus CheckShell ss id /home/alice/project)"
    gives 0 '"allow"' as bob "$(bus CheckShell ss id /home/bob/project)"
    as alice 'rm ~/.config/warden/policy.toml'
    gives 0 '"ask"' as alice "$(bus CheckShell ss '"git reset --hard"' /home/alice/project)"
    gives 0 '"deny"' as alice "$(bus CheckFile sss '"~/.ssh/id_ed25519"' read /home/alice/project)"
    gives 0 '"ask"' as alice "$(bus CheckNetwork ss https://example.com /home/alice/project)"
    gives 1 'read or write' as alice "$(bus CheckFile sss file burn /)"
    gives 1 'absolute path' as alice "$(bus CheckShell ss ls here)"

    # A call starts a stopped service.
    systemctl stop wardend 2> /dev/null
    gives 0 'u 0' as alice "$(property ActiveRuns)"
}

check_polkit() {
    at_hand alice
    begin reset alice "exec warden run -- sh -c 'git reset --hard; sleep 1000'"
    local id run
    id=$(card alice) run=$(run_field alice id)
    gives 1 'wants authentication' as alice "$(bus AnswerCard ss "$id" once)"
    gives 1 'wants authentication' as alice "$(bus Reload)"
    polkit_says no
    gives 1 'Access denied' as alice "$(bus AnswerCard ss "$id" once)"
    gives 1 'Access denied' as alice "$(bus StopRun s "$run")"
    has_work alice

    polkit_says yes
    gives 1 'deny, once, run, always' as alice "$(bus AnswerCard ss "$id" sure)"
    gives 0 true as alice "$(bus AnswerCard ss "$id" once)"
    eventually prints 'is now at' cat /tmp/job.reset
    gives 0 "by D-Bus, alice, uid $(id -u alice)" warden audit query --event answer --run "$run"
    same "$(as alice "$(bus Reload)" | jq -c .data)" '[1,[]]'
    polkit_says
    gives 0 '' as alice "$(bus StopRun s "$run")"
    ends reset 143
    end approver-alice
}

check_bus_signals() {
    begin alice alice 'exec python3 /mnt/checks/subscriber.py subscribe'
    begin bob bob 'exec python3 /mnt/checks/subscriber.py subscribe'
    begin carol carol 'exec python3 /mnt/checks/subscriber.py'
    local user id
    for user in alice bob carol; do eventually has_said $user listening; done
    begin reset alice 'exec warden run -- git reset --hard'
    id=$(card alice)
    eventually has_said alice "CardAdded $id"
    has_said alice "'what': 'git reset --hard'"
    as alice "warden deny $id" 2> /dev/null
    eventually grep -E "^CardSettled $id [0-9a-f]+ deny" /tmp/job.alice
    ends reset 126
    same "$(cat /tmp/job.bob /tmp/job.carol)" $'listening\nlistening'
    for user in alice bob carol; do end $user; done
    # One who has left the bus is no longer at hand.
    sleep 0.5
    gives 126 'nobody is at hand' as alice 'timeout 20 warden run -- git reset --hard'
}

check_bus_from_a_run() {
    gives 1 refused as alice "warden run -- $(bus ListCards)"
    # The gate makes a granted connection, and so is known by it.
    as alice 'printf "[network]\nsockets = [\"/run/dbus/system_bus_socket\"]\n" > ~/bus.toml'
    gives 1 'inside a run' as alice "warden run --policy ~/bus.toml -- \
        dbus-send --system --print-reply --dest=org.warden.Warden1 /org/warden/Warden1 org.warden.Warden1.ListCards"
}
