# shellcheck shell=bash
# What the administrator of a shared machine does.

check_reviewers_phone() {
    policy '[[command]]\nmatch = "git push **"\nverdict = "ask"\napprovers = ["group:reviewers"]'
    as alice 'git init -q --bare .git/remote'
    gives 126 'needs a yes from: group:reviewers' as alice 'warden run -- git push .git/remote main'
    gives 0 paired python3 device.py pair /tmp/reviewer --user carol --name Reviewer
    begin push alice 'exec warden run -- git push .git/remote main'
    gives 1 group:reviewers as alice "warden approve $(card alice)"
    python3 device.py answer /tmp/reviewer once
    ends push 0
    gives 0 first as alice 'git -C .git/remote log main'
    gives 0 'device Reviewer' as carol 'warden audit query --approver carol'
    gives 0 revoked wardend devices revoke Reviewer
}

check_rotated_key() {
    as alice 'warden run -- true'
    gives 1 'needs root' as alice 'wardend rotate-key'
    gives 0 'now signed by' wardend rotate-key
    systemctl restart wardend
    eventually prints journal_key_rotated journalctl WARDEN_EVENT=journal_key_rotated
    local anchor
    anchor=$(journalctl WARDEN_EVENT=run_end WARDEN_USER=alice --lines 1 --output json | jq -r '.WARDEN_SEQ + ":" + .WARDEN_HASH')
    gives 0 'Its key changed' warden audit verify --anchor "$anchor"
    gives 0 '' wardend status
}

# The steps are the manual's.
check_restore() {
    local last
    systemctl stop wardend.socket wardend
    tar -C / -cpf /root/warden.tar etc/warden var/lib/warden
    systemctl start wardend
    as alice 'warden run -- true'
    last=$(warden audit export | jq -r 'last | "\(.seq):\(.hash)"')

    systemctl stop wardend.socket wardend
    mv /var/lib/warden /var/lib/warden.old
    tar -C / -xpf /root/warden.tar
    systemctl start wardend
    gives 0 intact warden audit verify
    gives 0 '' wardend status
    gives 22 'is not there' warden audit verify --anchor "$last"
    rm -r /var/lib/warden.old /root/warden.tar
}

scraped() { /opt/prometheus/promtool query instant http://127.0.0.1:9090 "$1" | grep -F "=> $2 @"; }

check_metrics() {
    systemctl restart wardend
    gives 126 '' as alice 'warden run -- git reset --hard'
    wardend metrics | /opt/prometheus/promtool check metrics
    gives 1 auditors as alice 'wardend metrics'
    systemctl --quiet enable --now wardend-metrics.socket
    echo '{global: {scrape_interval: 1s}, scrape_configs: [{job_name: warden, static_configs: [{targets: ["127.0.0.1:9843"]}]}]}' > /tmp/prometheus.yml
    begin prometheus bob 'exec /opt/prometheus/prometheus --config.file /tmp/prometheus.yml --web.listen-address 127.0.0.1:9090 --storage.tsdb.path ~/series'
    eventually scraped 'warden_refusals_total{user="alice"}' 1
    eventually scraped warden_cards_waiting 1
    as alice 'warden deny --all'
    eventually scraped warden_card_wait_seconds_count 1
    end prometheus
    systemctl --quiet disable --now wardend-metrics.socket
}

check_halt() {
    useradd --system --create-home --home-dir /var/lib/night night
    echo 'COMMAND=sleep 1000' > /etc/warden/agents/night.env
    systemctl start warden-agent@night
    eventually pgrep -u night -x sleep
    gives 0 'stopped 1 run' wardend halt
    systemctl restart wardend
    systemctl restart warden-agent@night
    sleep 7
    gives 1 '' pgrep -u night -x sleep
    gives 1 halted wardend status
    wardend halt --lift
    eventually pgrep -u night -x sleep
    systemctl stop warden-agent@night
}
