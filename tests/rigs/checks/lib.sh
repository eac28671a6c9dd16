# shellcheck shell=bash
# What the checks of both rigs share. They run as root on a throw-away machine, and stop at the first failure.

set -Eeuo pipefail
shopt -s inherit_errexit
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
[[ -d /mnt/checks && -d /home/carol ]] || { echo "These checks run only inside a rig" >&2; exit 1; }

# How long anything is waited for, in seconds.
patience=${WAIT_TIMEOUT:-30}

fail() {
    echo "FAILED: $*" >&2
    for ((frame = 0; frame < 4; frame++)); do caller "$frame" >&2 || break; done
    tail -n 8 /tmp/job.* >&2 2> /dev/null || true
    journalctl --no-pager --lines 12 --priority info --unit 'warden*' >&2 || true
    journalctl --boot --output cat | grep -E 'avc: +denied' | tail -n 12 >&2 || true
    exit 1
}
trap 'fail "$BASH_COMMAND"' ERR

# as USER SCRIPT: runs it in the user's project, with no terminal.
as() {
    setsid --wait setpriv --reuid "$1" --regid "$1" --init-groups --reset-env \
        bash -c "cd ~/project; $2" < /dev/null
}

# begin NAME USER SCRIPT: the same in the background, with its output in /tmp/job.NAME.
declare -A jobs
begin() {
    : > "/tmp/job.$1"
    setsid setpriv --reuid "$2" --regid "$2" --init-groups --reset-env \
        bash -c "cd ~/project; $3" < /dev/null &>> "/tmp/job.$1" &
    jobs[$1]=$!
}
is_gone() { [[ $(ps -o state= -p "$1") != [^Z]* ]]; }
has_said() { grep -qF -- "$2" "/tmp/job.$1"; }
# ends NAME STATUS
ends() {
    local status=0
    eventually is_gone "${jobs[$1]}"
    wait "${jobs[$1]}" || status=$?
    [ "$status" = "$2" ] || fail "job $1 ended with $status, not $2"
}
end() { kill "${jobs[$1]}"; wait "${jobs[$1]}" || true; }

eventually() {
    local deadline=$((SECONDS + patience))
    until "$@" &> /dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.05
    done
}
same() { [ "$1" = "$2" ] || fail "expected '$2', got '$1'"; }
# gives STATUS TEXT COMMAND…: it exits with that status, and its output holds that text.
gives() {
    local status=0 output
    output=$("${@:3}" 2>&1) || status=$?
    [[ $status = "$1" && $output = *"$2"* ]] || fail "${*:3}: expected $1 and '$2', got $status and: $output"
}
prints() { [[ $("${@:2}" 2>&1) = *"$1"* ]]; }

# Gives a user a repository with uncommitted work.
project() {
    install -d -o "$1" -g "$1" "/home/$1/project"
    as "$1" 'rm -f go; [ -d .git ] || { git config --global user.name Dev; git config --global user.email dev@example.com
        git init -q -b main; echo committed > file; git add file; git commit -qm first; }; echo uncommitted > file'
}
has_work() { same "$(cat "/home/$1/project/file")" uncommitted; }
lost_work() { same "$(cat "/home/$1/project/file")" committed; }
at_hand() { begin "approver-$1" "$1" 'exec warden approve'; eventually has_said "approver-$1" 'waiting for cards'; }
has_card() { as "$1" 'warden approve list --json' | jq -e 'any(.waiting)'; }
# The id of a user's card, once a call waits for it.
card() { eventually has_card "$1"; as "$1" 'warden approve list --json' | jq -r 'map(select(.waiting))[0].id'; }
has_run() { as "$1" 'warden runs --json' | jq -e 'length > 0'; }
# run_field USER FIELD: of the user's latest run.
run_field() { eventually has_run "$1"; as "$1" 'warden runs --json' | jq -r ".[-1].$2"; }
entries() { warden audit export "$@" | jq length; }

daemon() { systemctl show --value --property MainPID wardend; }
is_serving_after() { [[ $(daemon) != @(0|"$1") ]] && systemctl is-active wardend; }
kill_daemon() {
    local pid
    pid=$(daemon)
    ((pid > 1))
    kill -9 "$pid"
    eventually is_serving_after "$pid"
}
policy() { printf '%b\n' "$1" > /etc/warden/policy.d/check.toml; systemctl reload wardend; }
bus() { echo "busctl --json=short call org.warden.Warden1 /org/warden/Warden1 org.warden.Warden1 $*"; }

# Ordinary work goes ahead, `git reset --hard` waits for the owner, and the journal verifies.
# Usage: main_job USER MODE
main_job() {
    project "$1"
    at_hand "$1"
    as "$1" 'echo "int main(void) { return 0; }" > main.c; rm -f main; cp /mnt/fixtures/sockets.py .'
    begin main "$1" "exec warden run -- sh -ec 'make main; ./main; git add main.c; git commit -qm main --allow-empty
        python3 sockets.py own; git reset --hard || echo refused; git reset --hard'"
    gives 0 denied as "$1" "warden deny $(card "$1")"
    eventually has_said main refused
    local second
    second=$(card "$1")
    has_work "$1"
    gives 0 approved as "$1" "warden approve $second"
    ends main 0
    has_said main "$2 mode"
    has_said main 'all work'
    lost_work "$1"
    gives 0 intact as "$1" 'warden audit verify'
    gives 0 undone as "$1" 'warden undo --yes'
    has_work "$1"
    gives 1 'Permission denied' as "$1" 'echo secret > ~/notes; warden run --non-interactive -- cat ~/notes'
    # shellcheck disable=SC2016 # the run expands it
    gives 0 '0 refusals' as "$1" 'warden run -- sh -ec "mkdir -p a/b; ln -s b a/c; mkfifo a/f; rm -r a; rm \$(mktemp); script -qc tty /dev/null"'
    end "approver-$1"
}

clear_service() {
    local id
    for id in $(warden runs --json | jq -r '.[].id'); do warden stop "$id" 2> /dev/null || true; done
    for id in $(warden approve list --json | jq -r '.[].id'); do warden deny "$id" 2> /dev/null; done
}

run_checks() {
    local check user began
    for check; do
        began=$SECONDS
        for user in alice bob carol; do project $user; done
        "check_$check"
        rm -f /tmp/job.*
        if [ -x /usr/bin/warden ]; then clear_service; fi
        if [ -e /etc/warden/policy.d/check.toml ]; then
            rm /etc/warden/policy.d/check.toml
            systemctl reload wardend
        fi
        echo "ok  $check ($((SECONDS - began)) s)"
    done
}
