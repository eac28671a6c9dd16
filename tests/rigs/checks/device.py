"""A phone for the rigs. Usage: device.py pair FILE [OPTION…] | device.py answer FILE ANSWER"""

import hashlib
import hmac
import json
import secrets
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path

action, place, *rest = sys.argv[1:]
key_file, url_file, text_file = (Path(f"{place}.{name}") for name in ("key", "url", "text"))


def openssl(*arguments):
    return subprocess.check_output(["openssl", *arguments]).hex()


def public():
    return openssl("pkey", "-in", key_file, "-pubout", "-outform", "der")[-64:]


def send(**wish):
    expires = (datetime.now(UTC) + timedelta(minutes=1)).isoformat()
    text = json.dumps({"v": 1, "nonce": secrets.token_hex(16), "expires": expires, **wish})
    text_file.write_text(f"warden request\n{text}")
    signature = openssl("pkeyutl", "-sign", "-rawin", "-inkey", key_file, "-in", text_file)
    body = json.dumps({"key": public(), "text": text, "signature": signature}).encode()
    url = url_file.read_text()
    with urllib.request.urlopen(f"{url}authority.crt", context=ssl._create_unverified_context()) as authority:
        context = ssl.create_default_context(cadata=authority.read().decode())
    try:
        return json.loads(json.load(urllib.request.urlopen(f"{url}request", body, context=context))["text"])
    except urllib.error.HTTPError as refusal:
        sys.exit(refusal.read().decode())


if action == "pair":
    openssl("genpkey", "-algorithm", "ed25519", "-out", key_file)
    pairing = subprocess.Popen(["wardend", "pair", "--json", *rest], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    url, secret = json.loads(pairing.stdout.readline())["link"].split("#pair=")
    url_file.write_text(url)
    send(op="pair", name="Rig", proof=hmac.new(secret[:32].encode(), f"warden pair\n{public()}".encode(), "sha256").hexdigest())
    pairing.communicate(b"y\n")
    sys.exit(pairing.returncode)

card = send(op="sync")["view"]["cards"][0]["text"]
send(op="answer", card=json.loads(card)["id"], hash=hashlib.sha256(card.encode()).hexdigest(), answer=rest[0])
