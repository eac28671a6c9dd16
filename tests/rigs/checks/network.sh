# shellcheck shell=bash
# The run's network under the real service, against servers on this machine's loopback.

fetch() { echo "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())' $1"; }

check_network() {
    begin service bob 'exec python3 -m http.server --bind 127.0.0.1 8765'
    eventually prints committed as alice "$(fetch http://127.0.0.1:8765/file)"
    gives 1 403 as alice "warden run --non-interactive -- $(fetch http://127.0.0.1:8765/file)"
    gives 1 'refused reaching other.example.com' as alice "warden run --non-interactive -- $(fetch http://other.example.com/)"
    policy '[[network.http]]\nhost = "localhost:8765"\nrequests = ["GET /file"]'
    gives 0 committed as alice "warden run -- $(fetch http://127.0.0.1:8765/file)"
    policy ''
    end service

    begin own alice 'exec warden run -- python3 -m http.server 8766'
    eventually prints committed as alice "$(fetch http://127.0.0.1:8766/file)"
    end own
}
