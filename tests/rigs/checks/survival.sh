# shellcheck shell=bash
# Runs outlive the daemon and their gates.

check_restarts() {
    cat > /home/alice/project/build.sh << 'END'
until [ -e go ]; do
    echo 'int main(void) { return 0; }' | tee a.c > b.c
    make -Bs -j2 a b && ./a && ./b || echo FAILED CALL
    git reset --hard 2> /dev/null && echo RAN UNJUDGED
    echo round
done
END
    begin build alice 'exec warden run --non-interactive -- sh build.sh'
    # shellcheck disable=SC2016 # expanded by the job
    begin launches bob 'until [ -e go ]; do said=$(warden run -- /bin/true 2>&1) && echo round || echo "FAILED $said"; done'
    eventually has_said build round
    local run gate
    run=$(run_field alice id) gate=$(run_field alice gate_pid)
    for _ in {1..20}; do
        systemctl restart wardend
        sleep "0.$((RANDOM % 2))$((RANDOM % 10))"
        kill_daemon
        sleep "0.$((RANDOM % 2))$((RANDOM % 10))"
    done
    same "$(run_field alice gate_pid)" "$gate"
    touch /home/{alice,bob}/project/go
    ends build 0
    ends launches 0
    gives 1 '' grep -E 'FAILED|UNJUDGED' /tmp/job.build /tmp/job.launches
    has_work alice
    # Each round is on record, and so is the end.
    local rounds
    rounds=$(grep -c round /tmp/job.build)
    same "$(warden audit export --run "$run" --status denied | jq 'unique_by(.time) | length')" "$rounds"
    gives 0 'exit 0' warden audit query --run "$run" --event run_end
    gives 0 intact warden audit verify
    eventually prints 'NFileDescriptorStore=0' systemctl show wardend
    echo "    $rounds builds and $(grep -c round /tmp/job.launches) launches during 20 restarts and 20 kills"
}

check_cards_survive() {
    at_hand alice
    begin reset alice 'exec warden run -- git reset --hard'
    local id
    id=$(card alice)
    systemctl restart wardend
    same "$(card alice)" "$id"
    kill_daemon
    same "$(card alice)" "$id"
    has_work alice
    as alice "warden approve $id" 2> /dev/null
    ends reset 0
    lost_work alice
    end approver-alice

    # So does a card that nobody was at hand for, and then its late yes, which still counts only once.
    gives 126 'nobody is at hand' as bob 'warden run -- git reset --hard'
    kill_daemon
    as bob "warden approve $(as bob 'warden approve list --json' | jq -r '.[0].id')" 2> /dev/null
    kill_daemon
    gives 0 '' as bob 'warden run -- git reset --hard'
    kill_daemon
    as bob 'echo uncommitted > file'
    gives 126 'nobody is at hand' as bob 'warden run -- git reset --hard'
}

has_other_gate() { [ "$(run_field "$1" gate_pid)" != "$2" ]; }
kill_gate() {
    local gate
    gate=$(run_field "$1" gate_pid)
    ((gate > 1))
    kill -9 "$gate"
    eventually has_other_gate "$1" "$gate"
}

check_gate_replaced() {
    local began
    began=$(date --utc +%FT%T.%NZ)
    at_hand alice
    begin server alice "rm -f ~/s; exec python3 -c 'import socket, time
s = socket.socket(socket.AF_UNIX); s.bind(\"/home/alice/s\"); s.listen(); time.sleep(1000)'"
    eventually test -S /home/alice/s
    cat > /home/alice/project/steps.sh << 'END'
git checkout-index -fq; echo "approved for the run: $?"
git reset --hard; echo "held program: $?"
python3 -c 'import ctypes, socket
s, address = socket.socket(socket.AF_UNIX), b"\1\0/home/alice/s"
libc = ctypes.CDLL(None, use_errno=True)
print("held call:", libc.connect(s.fileno(), address, len(address)), ctypes.get_errno())'
git checkout-index -fq; echo "still approved: $?"
id; echo "reloaded rule: $?"
until [ -e go ]; do :; done
git reset --hard; echo "still asks: $?"
END
    as alice ': > ~/steps.toml'
    begin steps alice 'exec warden run --policy ~/steps.toml -- sh steps.sh'
    as alice "warden approve --run $(card alice)" 2> /dev/null
    eventually has_said steps 'approved for the run: 0'
    eventually has_card alice
    as alice 'printf "[[command]]\nmatch = \"id\"\nverdict = \"deny\"\n" > ~/steps.toml; wardend reload; : > ~/steps.toml' 2> /dev/null
    kill_gate alice
    eventually has_said steps 'held program: 137'
    eventually prints /home/alice/s warden approve list
    # This time the descriptors have been through systemd's store, beside another run's.
    begin other bob "exec warden run -- sh -c 'until [ -e go ]; do :; done; /bin/echo fine'"
    eventually has_run bob
    kill_daemon
    kill_gate alice
    kill_gate bob
    eventually has_said steps 'reloaded rule: 126'
    has_said steps 'held call: -1 4'
    has_said steps 'still approved: 0'
    touch /home/{alice,bob}/project/go
    as alice "warden deny $(card alice)" 2> /dev/null
    ends steps 0
    has_said steps 'still asks: 126'
    ends other 0
    has_work alice
    same "$(entries --event gate_replaced --since "$began")" 3
    end server
    end approver-alice
}

check_service_stop() {
    begin idle alice "exec warden run -- sh -c 'setsid sleep 1004 & sleep 1000'"
    eventually pgrep -u alice -fx 'sleep 1004'
    systemctl stop wardend 2> /dev/null
    ends idle 125
    gives 1 '' pgrep -u alice -f '^sleep'
    systemctl stop wardend.socket wardend.service
    gives 125 'service does not answer' as alice 'warden run -- true'
    systemctl start wardend
}
