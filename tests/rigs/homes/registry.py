"""A registry for npm and for Python's installers, which serves one folder of tarballs and wheels.

registry.py pack PROJECT FOLDER    makes a tarball of each package that is installed in PROJECT
registry.py serve FOLDER PORT
"""

import base64
import hashlib
import json
import re
import sys
import tarfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote


def pack(project: Path, folder: Path) -> None:
    index: dict[str, dict[str, dict]] = {}
    for pattern in ("**/node_modules/*/package.json", "**/node_modules/@*/*/package.json"):
        for path in project.glob(pattern):
            # pnpm's own dependencies are part of its tarball.
            if "dist" in path.relative_to(project).parts:
                continue
            manifest = json.loads(path.read_text())
            tarball = folder / f"{manifest['name'].replace('/', '-')}-{manifest['version']}.tgz"
            with tarfile.open(tarball, "w:gz", compresslevel=1, dereference=True) as archive:
                for part in path.parent.iterdir():
                    if part.name != "node_modules":
                        archive.add(part, f"package/{part.name}")
            digest = base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()
            manifest["dist"] = {"tarball": tarball.name, "integrity": f"sha512-{digest}"}
            index.setdefault(manifest["name"], {})[manifest["version"]] = manifest
    (folder / "npm.json").write_text(json.dumps(index))


def serve(folder: Path, port: int) -> None:
    index = json.loads((folder / "npm.json").read_text())
    files = {path.name: path for path in folder.iterdir()}

    def packument(name: str, host: str) -> bytes:
        versions = {
            version: {**manifest, "dist": {**manifest["dist"], "tarball": f"http://{host}/files/{manifest['dist']['tarball']}"}}
            for version, manifest in index[name].items()
        }
        return json.dumps({"name": name, "dist-tags": {"latest": max(versions)}, "versions": versions}).encode()

    def links(name: str) -> bytes:
        prefix = re.sub(r"[-.]", "_", name) + "-"
        wheels = [file for file in files if file.endswith(".whl") and file.lower().startswith(prefix)]
        return ("<!DOCTYPE html>" + "".join(f'<a href="/files/{wheel}">{wheel}</a>' for wheel in wheels)).encode()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            area, _, name = unquote(self.path).strip("/").partition("/")
            if area == "npm" and name in index:
                self.reply(200, "application/json", packument(name, self.headers["Host"]))
            elif area == "simple":
                self.reply(200, "text/html", links(name))
            elif area == "files" and name in files:
                self.reply(200, "application/octet-stream", files[name].read_bytes())
            else:
                self.reply(404, "application/json", b"{}")

        do_HEAD = do_GET

        def reply(self, status: int, kind: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("", port), Handler).serve_forever()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["pack", project, folder]:
            pack(Path(project), Path(folder))
        case ["serve", folder, port]:
            serve(Path(folder), int(port))
        case _:
            sys.exit(__doc__)
