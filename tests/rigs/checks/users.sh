# shellcheck shell=bash
# Several users on one service.

check_isolation() {
    at_hand alice
    begin reset alice 'exec warden run -- git reset --hard'
    local id run
    id=$(card alice) run=$(run_field alice id)
    same "$(as alice "$(bus ListCards)" | jq -r '.data[0][0].id.data')" "$id"
    same "$(as alice "$(bus ListRuns)" | jq -r '.data[0][0].id.data')" "$run"
    gives 0 'u 1' as alice "$(property WaitingCards)"

    same "$(as bob 'warden runs --json; warden approve list --json')" $'[]\n[]'
    same "$(as bob "$(bus ListRuns); $(bus ListCards)" | jq -c .data)" $'[[]]\n[[]]'
    same "$(as bob "$(property ActiveRuns WaitingCards)")" $'u 0\nu 0'
    same "$(as bob "warden audit query --run $run")" ''
    gives 1 'no card' as bob "warden approve $id"
    gives 1 'no run' as bob "warden stop $run"
    gives 1 'no run' as bob "$(bus StopRun s "$run")"
    has_work alice
    gives 0 approved warden approve "$id"
    ends reset 0
    end approver-alice
}

check_approvers() {
    policy '[approval]\napprovers = ["group:reviewers"]\n[[command]]\nmatch = "git reset **"\nverdict = "ask"\nlocked = true'
    as alice 'printf "[[command]]\nmatch = \"git reset --hard\"\nverdict = \"allow\"\n" > ~/mine.toml'
    at_hand alice
    gives 126 'It needs a yes from: group:reviewers' as alice 'timeout 20 warden run --policy ~/mine.toml -- git reset --hard'
    at_hand carol
    begin reset alice 'exec warden run --policy ~/mine.toml -- git reset --hard'
    local id
    id=$(card carol)
    gives 1 'group:reviewers' as alice "warden approve $id"
    gives 1 'no card' as bob "warden approve $id"
    gives 1 'no rule of yours' as carol "warden approve $id --always"
    same "$(as carol "$(bus ListCards)" | jq -r '.data[0][0].id.data')" "$id"
    has_work alice
    gives 0 approved as carol "warden approve $id"
    ends reset 0
    lost_work alice
    end approver-alice
    end approver-carol
    printf '[approval]\napprovers = ["group:nosuch"]\n' > /etc/warden/policy.d/check.toml
    gives 1 'check.toml:2: this machine knows no group:nosuch' wardend reload
}

check_limits() {
    policy '[limits]\nruns = 2\ncards = 2\nconnections = 12\njournal = "200KB"'
    begin one carol 'exec warden run -- sh -c "echo started; exec sleep 1000"'
    begin two carol 'exec warden run -- sh -c "echo started; exec sleep 1000"'
    eventually has_said one started
    eventually has_said two started
    gives 125 'limit of 2 runs' as carol 'warden run -- true'
    gives 0 '' as bob 'warden run -- true'
    end one
    end two

    gives 126 'limit of 2 waiting cards' as carol "warden run -- sh -c 'git push a; git push b; git push c'"
    gives 126 'nobody is at hand' as bob 'warden run -- git push a'

    begin flood carol "exec python3 -c 'import socket, time
held = [socket.socket(socket.AF_UNIX) for _ in range(200)]
for each in held: each.connect(\"/run/warden/wardend.sock\")
print(\"flooded\", flush=True); time.sleep(1000)'"
    eventually has_said flood flooded
    gives 1 'limit of 12 connections' as carol 'warden runs'
    gives 1 'limit of 12 connections' as carol "$(bus ListRuns)"
    gives 0 '' as bob 'warden run -- true'
    end flood

    local before
    before=$(stat -c %s /var/lib/warden/journal/journal.jsonl)
    eventually as carol 'warden runs'
    gives 0 '' as carol "warden run -- sh -ec 'for n in \$(seq 2000); do /bin/true; done'"
    gives 0 'go unrecorded' as carol 'warden run -- true'
    gives 126 'share of the journal' as carol "warden run -- sh -c 'for n in \$(seq 1000); do su 2> /dev/null; done; /bin/true'"
    gives 125 'share of the journal' as carol 'warden run -- true'
    (($(stat -c %s /var/lib/warden/journal/journal.jsonl) - before < 500000))
    gives 0 '' as bob 'warden run -- true'
    same "$(entries --event journal_limited)" 1
}

check_stop() {
    begin tree alice "exec warden run -- bash -c 'trap \"\" TERM; (setsid nohup sleep 1001 &> /dev/null &); sleep 1002'"
    eventually pgrep -u alice -fx 'sleep 1001'
    eventually pgrep -u alice -fx 'sleep 1002'
    kill_daemon
    gives 0 stopped as alice "warden stop $(run_field alice id)"
    gives 1 '' pgrep -u alice -f '^sleep'
    ends tree 137

    # What a command leaves behind outlasts its launcher, but not a stop.
    gives 0 background as alice "warden run -- sh -c 'setsid sleep 1003 > /dev/null 2>&1 &'"
    systemctl restart wardend
    eventually pgrep -u alice -fx 'sleep 1003'
    gives 0 stopped warden stop "$(run_field alice id)"
    gives 1 '' pgrep -u alice -f '^sleep'
}

check_contract() {
    local job="--write out --shell 'echo yes > out/new; echo no > file'"
    as alice 'mkdir -p out'
    at_hand alice
    begin contract alice "exec warden contract run $job"
    as alice "warden approve $(card alice)" 2> /dev/null
    ends contract 13
    end approver-alice
    gives 13 'Permission denied' as alice "warden contract run --non-interactive $job"
    same "$(cat /home/alice/project/out/new)" yes
    has_work alice
    gives 0 intact as alice 'warden audit --path .warden/audit.jsonl verify && rm -r .warden out'
}
