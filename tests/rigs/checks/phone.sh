# shellcheck shell=bash
# A phone against the installed service. device.py plays the phone.

helper() { systemctl show --value --property MainPID 'wardend-web@*.service' | grep '^[1-9]'; }

check_phone() {
    gives 1 'needs root' as alice 'wardend pair'
    gives 0 paired python3 device.py pair /tmp/phone --user alice
    gives 0 ':843/' wardend status
    gives 0 $'CapPrm:\t0000000000000000' cat "/proc/$(helper)/status"
    (($(ps -o uid= -p "$(helper)") > 60000))
    gives 1 'Permission denied' as alice 'cat /var/lib/warden/phone/devices.json'

    begin reset alice 'exec warden run -- git reset --hard'
    eventually has_card alice
    kill_daemon
    kill -9 "$(eventually helper; helper)"
    has_work alice
    eventually python3 device.py answer /tmp/phone once
    ends reset 0
    lost_work alice
    gives 0 'signed 1 yes and 0 no' as alice 'warden audit verify'
    gives 0 revoked wardend devices revoke Rig
    gives 1 revoked python3 device.py answer /tmp/phone once
}
