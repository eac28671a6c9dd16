"""Times a 1 GB download, and small requests on one connection: direct, spliced by the proxy and inspected by it.

The client is curl and the server is this program, over loopback, so the proxy competes with both for the CPU.
"""

import argparse
import os
import socket
import ssl
import statistics
import subprocess
import threading
from pathlib import Path

PIECE, PIECES, REQUESTS = bytes(1_000_000), 1000, 2000
POLICIES = {
    "spliced": '[network]\ntcp = ["localhost:{}"]',
    "inspected": '[[network.http]]\nhost = "localhost:{}"\nrequests = ["GET /big", "GET /small/*"]',
}


def answer(client: socket.socket, tls: ssl.SSLContext | None) -> None:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with tls.wrap_socket(client, server_side=True) if tls else client as stream:
        while request := stream.recv(4096):
            pieces = PIECES if request.startswith(b"GET /big") else 0
            stream.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (pieces * len(PIECE)))
            for _ in range(pieces):
                stream.sendall(PIECE)


def serve(tls: ssl.SSLContext | None) -> int:
    """Starts a server, and gives its port."""
    listener = socket.create_server(("127.0.0.1", 0))

    def accept() -> None:
        while True:
            threading.Thread(target=answer, args=(listener.accept()[0], tls), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


def seconds(guard: list[str], url: str) -> float:
    """The median of curl's own times, which leave out the start of the run."""
    curl = ["curl", "--silent", "--fail", "--ipv4", "--output", os.devnull, "--write-out", "%{time_total} ", url]
    output = subprocess.run(guard + curl, stdin=subprocess.DEVNULL, capture_output=True, check=True, start_new_session=True)
    return statistics.median(map(float, output.stdout.split()))


def pairs(guard: list[str], url: str, rounds: int) -> list[tuple[float, float]]:
    return [(seconds([], url), seconds(guard, url)) for _ in range(rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder outside /tmp, used as the home folder")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    home = options.folder.resolve()
    os.environ.update(HOME=str(home), CURL_CA_BUNDLE=str(home / "own.pem"), no_proxy="localhost")
    os.chdir(home)
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout own.key -out own.pem -subj /CN=bench"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=DNS:localhost"], capture_output=True, check=True)
    secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    secure.load_cert_chain("own.pem", "own.key")

    print("                 direct MB/s  of direct  ms added to a request")
    for scheme, port in (("https", serve(secure)), ("http", serve(None))):
        for way, policy in POLICIES.items():
            Path("policy.toml").write_text(policy.format(port))
            guard, origin = ["warden", "run", "--policy", "policy.toml", "--"], f"{scheme}://localhost:{port}"
            big = pairs(guard, f"{origin}/big", options.rounds)
            small = pairs(guard, f"{origin}/small/[1-{REQUESTS}]", options.rounds)
            speed = statistics.median(PIECES / direct for direct, _ in big)
            share = statistics.median(direct / guarded for direct, guarded in big)
            added = statistics.median(guarded - direct for direct, guarded in small) * 1000
            print(f"{scheme:5} {way:10} {speed:11.0f} {share:10.0%} {added:22.3f}", flush=True)


if __name__ == "__main__":
    main()
