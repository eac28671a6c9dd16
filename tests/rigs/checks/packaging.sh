# shellcheck shell=bash
# Installing, upgrading and removing, by install.sh or from a package.

# install_from PROGRAMS VERSION
install_from() {
    case ${way:?} in
        script) /mnt/packaging/install.sh --bin "$1" ;;
        deb) dpkg --install "$(/mnt/packaging/deb.sh --bin "$1" --version "$2" --output /tmp)" ;;
        rpm) rpm --upgrade --nodeps --force-debian "$(/mnt/packaging/rpm.sh --bin "$1" --version "$2" --output /tmp)" ;;
    esac
}

# Makes /tmp/broken, with a wardend that passes every check and then does not start.
make_broken() {
    install -D -t /tmp/broken /mnt/bin/*
    printf '#!/bin/sh\n[ "$*" = "serve --check" ]\n' > /tmp/broken/wardend
    chmod +x /tmp/broken/wardend
}
leftovers() { find /usr /etc/systemd /run -xdev -iname '*warden*' -not -path '/run/systemd/*' -not -path '/run/log/*'; }

check_install() {
    if [ "$way" = script ]; then
        make_broken
        gives 1 'FAILED while starting the service' install_from /tmp/broken 1
        same "$(leftovers)" ''
        WARDEN_LANDLOCK_ABI=1 gives 1 'needs ABI 2' install_from /mnt/bin 1
    fi
    gives 0 'a denied command was refused' install_from /mnt/bin 1
    same "$(entries --status denied) $(entries --event run_end --status ok)" '1 1'
    systemctl --quiet is-enabled wardend.service wardend.socket
    same "$(systemd-analyze verify /usr/lib/systemd/system/warden*.{service,socket} 2>&1)" ''
    gives 0 'non-interactive' man warden-run
    gives 0 'reload' man 8 wardend
    gives 0 _warden bash -c '. /usr/share/bash-completion/completions/warden; complete -p warden'
}

check_upgrade() {
    echo '# edited by the administrator' >> /etc/warden/policy.toml
    begin build alice "exec warden run -- sh -ec 'until [ -e go ]; do /bin/true; done; git reset --hard'"
    local before key
    before=$(daemon) key=$(cat /var/lib/warden/journal/journal.pub)
    eventually has_run alice
    gives 0 'an allowed command ran' install_from /mnt/bin 2
    is_serving_after "$before" > /dev/null
    same "$(readlink "/proc/$(daemon)/exe")" /usr/bin/wardend
    [[ $(readlink "/proc/$(run_field alice gate_pid)/exe") = *deleted* ]]
    touch /home/alice/project/go
    ends build 126
    has_said build 'needs approval'
    has_work alice
    same "$(tail -1 /etc/warden/policy.toml)" '# edited by the administrator'
    same "$(cat /var/lib/warden/journal/journal.pub)" "$key"
    same "$(find /usr -name '*.warden-*')" ''
}

# Release 0.1.0 installed no file with its protocol's version.
check_incompatible_upgrade() {
    begin idle alice 'exec warden run -- sleep 1000'
    local before run
    before="$(daemon) $(stat -c %i /usr/bin/wardend)" run=$(run_field alice id)
    rm /usr/share/warden/protocol
    gives 1 'cannot carry the live runs over' install_from /mnt/bin 2.1
    gives 1 "$run" install_from /mnt/bin 2.1
    same "$(daemon) $(stat -c %i /usr/bin/wardend) $(run_field alice id)" "$before $run"
    WARDEN_END_RUNS=1 gives 0 'a denied command was refused' install_from /mnt/bin 2.1
    ends idle 125
    gives 0 run_end warden audit query --run "$run"

    # With no live run, there is nothing to say.
    eventually prints 'NFileDescriptorStore=0' systemctl show wardend
    rm /usr/share/warden/protocol
    gives 0 'a denied command was refused' install_from /mnt/bin 2.2
}

check_failed_upgrade() {
    begin build alice "exec warden run -- sh -ec 'until [ -e go ]; do /bin/true; done'"
    eventually has_run alice
    echo 'mode = 3' > /etc/warden/policy.d/check.toml
    gives 1 check.toml:1 install_from /mnt/bin 3
    : > /etc/warden/policy.d/check.toml
    if [ "$way" = script ]; then
        mount --bind -o ro /usr/share/polkit-1/actions /usr/share/polkit-1/actions
        gives 1 'FAILED while copying the files' install_from /mnt/bin 3
        umount /usr/share/polkit-1/actions
        make_broken
        gives 1 'the earlier installation is back in place' install_from /tmp/broken 3
    else
        gives 1 'was installed from its' /mnt/packaging/install.sh --bin /mnt/bin
    fi
    cmp /mnt/bin/wardend /usr/bin/wardend
    same "$(find /usr -name '*.warden-*')" ''
    gives 0 'system mode' as bob 'warden run -- true'
    touch /home/alice/project/go
    ends build 0
}

check_disabled_upgrade() {
    # This leaves the sockets listening.
    systemctl --quiet disable --now wardend.service
    gives 0 'disabled or masked' install_from /mnt/bin 3.1
    gives 1 disabled systemctl is-enabled wardend.service wardend.socket
    same "$(daemon)" 0

    systemctl start wardend.service
    local before
    before=$(daemon)
    gives 0 'a denied command was refused' install_from /mnt/bin 3.2
    is_serving_after "$before" > /dev/null
    gives 1 disabled systemctl is-enabled wardend.service wardend.socket

    systemctl --quiet enable wardend.service
    systemctl --quiet mask --now wardend.service
    gives 0 'disabled or masked' install_from /mnt/bin 3.3
    gives 1 masked systemctl is-enabled wardend.service
    same "$(daemon)" 0
    systemctl --quiet unmask wardend.service
    systemctl start wardend.service
}

check_destdir() {
    local before
    before=$(daemon)
    mkdir -m 777 /tmp/stage
    gives 0 'nothing was started' as alice 'DESTDIR="/tmp/stage/a b" /mnt/packaging/install.sh --bin /mnt/bin'
    # The RPM has zsh's completion in another folder than the script chooses on Debian, so their lists differ too.
    local differing='^$'
    [ "$way" != rpm ] || differing='^/usr/share/(zsh/|warden/files$)'
    grep -vE "$differing" /usr/share/warden/files | while read -r file; do cmp "$file" "/tmp/stage/a b$file"; done
    gives 0 removed as alice 'DESTDIR="/tmp/stage/a b" /mnt/packaging/install.sh --uninstall --purge'
    same "$(find /tmp/stage -type f) $(daemon)" " $before"
}

check_uninstall() {
    local remove=(/mnt/packaging/install.sh --uninstall) purge=(/mnt/packaging/install.sh --uninstall --purge)
    case $way in
        deb) remove=(dpkg --remove warden) purge=(dpkg --purge warden) ;;
        rpm) remove=(rpm --erase --force-debian warden) ;;
    esac
    begin idle alice 'exec warden run -- sleep 1000'
    eventually has_run alice
    gives 0 '' "${remove[@]}"
    ends idle 125
    same "$(leftovers)" ''
    same "$(systemctl list-units --no-legend --state active 'warden*')" ''
    gives 0 'user mode' as bob '/mnt/bin/warden run -- true'
    gives 0 intact /mnt/bin/warden audit verify --path /var/lib/warden/journal/journal.jsonl
    gives 0 '' install_from /mnt/bin 4
    systemctl --quiet is-enabled wardend.service
    gives 0 'sleep 1000' warden audit query
    # RPM has no purge, so the script deletes what a removal leaves.
    [ "$way" != rpm ] || gives 0 '' "${remove[@]}"
    gives 0 '' "${purge[@]}"
    [ ! -e /var/lib/warden ] && [ ! -e /etc/warden ]
}
