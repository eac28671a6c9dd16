# shellcheck shell=bash
# Checkpoints, pauses and ceilings under real systemd.

state_of() { as "$1" 'warden runs --json' | jq -r ".[-1].$2"; }
is_paused_at() { [ "$(state_of "$1" paused.ceiling)" = "$2" ]; }
limit_is_above() { (($(cat "$1") > $2)); }

check_checkpoints() {
    begin night alice 'exec warden run -- sh -c "exec 3> log; echo one >&3; echo begun
        until [ -e go ]; do sleep 1; done; echo two >&3; rm file; echo changed; exec sleep 1000"'
    eventually has_said night begun
    gives 0 'took checkpoint 1' as alice 'warden checkpoint'
    as alice 'touch go'
    eventually has_said night changed
    gives 1 '' as bob "warden pause $(run_field alice id)"
    gives 0 '+two' as alice 'warden diff --since 1'
    gives 0 undone as alice 'warden undo --to 1 --yes'
    has_work alice
    same "$(cat /home/alice/project/log)" one
    gives 0 'back to checkpoint 1' as alice 'warden review'
    end night
}

# The run starts in a scope of the user's own service manager, as it does in a desktop's terminal.
check_cgroup() {
    local uid group limit
    uid=$(id -u alice)
    systemctl start "user@$uid"
    eventually test -S "/run/user/$uid/bus"
    cat > /home/alice/project/leak.py << 'END'
import time
held = [(b"x" * 10**7, time.sleep(0.1)) for _ in range(40)]
print("the whole load")
END
    begin leak alice "export XDG_RUNTIME_DIR=/run/user/$uid
        exec systemd-run --quiet --user --scope warden run --away --max-memory 100MB --max-processes 50 -- python3 leak.py"
    eventually is_paused_at alice memory
    same "$(state_of alice has_cgroup)" true
    group=/sys/fs/cgroup$(cut -d: -f3 "/proc/$(pgrep -u alice -fx 'python3 leak.py')/cgroup")
    [[ $group = */warden-run-*.scope ]] || fail "the run is in $group"
    same "$(cat "$group/pids.max")" 4296
    limit=$(cat "$group/memory.high")
    ((limit > 100000000 && limit < 200000000)) || fail "memory.high is $limit"
    gives 0 approved as alice "warden approve $(card alice)"
    eventually limit_is_above "$group/memory.high" "$limit"
    gives 0 denied as alice "warden deny $(card alice)"
    ends leak 137
    ! has_said leak 'the whole load' || fail 'the leak went on'
    eventually test ! -d "$group"
    systemctl stop "user@$uid"
}
