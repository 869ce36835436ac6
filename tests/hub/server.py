"""As much of the Hugging Face Hub's HTTP interface as its own client needs here."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_planted"


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    writable: bool = True
    sends_weights: bool = True
    commits: dict = field(default_factory=dict)

    def commit(self, files):
        self.commits[hashlib.sha1(str(len(self.commits)).encode()).hexdigest()] = files
        return self

    def at(self, revision):
        commit = revision if revision in self.commits else list(self.commits)[-1]
        return commit, self.commits[commit]


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repos = {}
        """By the name in their address: `owner/model` or `datasets/owner/name`."""
        self.account = {"name": "team", "orgs": [], "auth": {"accessToken": {"role": "write"}}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if path == "/api/validate-yaml":
            return self._send({})
        if path in ("/api/whoami-v2", "/api/repos/create"):
            return self._account(body) if signed_in else self._send({}, 401)
        pattern = r"(?:/api)?/(?:models/)?((?:datasets/)?[^/]+/[^/]+)(?:/([^/]+)/([^/]+)/?(.*))?"
        name, action, revision, file = re.fullmatch(pattern, path).groups()
        repo = self.server.repos.get(name)
        if repo is None or (repo.private and not signed_in):
            return self._send({}, 404 if signed_in else 401, {"X-Error-Code": "RepoNotFound"})
        if repo.gated and not signed_in:
            return self._send({}, 401, {"X-Error-Code": "GatedRepo"})
        return self._repo(name, repo, action, revision, file, body)

    do_HEAD = do_POST = do_GET

    def _account(self, body):
        if not body:
            return self._send(self.server.account)
        asked = json.loads(body)
        name = f"{asked['organization']}/{asked['name']}"
        status = 409 if name in self.server.repos else 200
        private = asked.get("private") or asked.get("visibility") == "private"
        self.server.repos.setdefault(name, Repo(private).commit({}))
        return self._send({"url": f"http://{self.headers['Host']}/{name}"}, status)

    def _repo(self, name, repo, action, revision, file, body):
        commit, files = repo.at(revision)
        folders = {path.rpartition("/")[0] for path in files} - {""}
        tree = [
            {"type": "file", "path": path, "size": len(data), "oid": _tag(data)}
            for path, data in files.items()
        ]
        tree += [{"type": "directory", "path": path, "oid": commit} for path in folders]
        if action == "auth-check":
            return self._send({}, 200 if repo.writable else 403)
        if action == "resolve" and file in files:
            if self.command == "GET" and file.endswith(".safetensors") and not repo.sends_weights:
                return self._send(files[file][:10], headers={"X-Repo-Commit": commit})
            return self._send(files[file], headers={"X-Repo-Commit": commit, "ETag": _tag(files[file])})
        if action == "tree" and (not file or file in folders):
            deep = "recursive=true" in self.path.lower()
            below = [entry for entry in tree if entry["path"].startswith(file) and entry["path"] != file]
            return self._send([entry for entry in below if deep or entry["path"].rpartition("/")[0] == file])
        if action == "paths-info":
            return self._send(
                [entry for entry in tree if entry["path"] in re.split("[=&]", unquote(body.decode()))]
            )
        if action == "preupload":
            asked = json.loads(body)["files"]
            return self._send(
                {
                    "files": [
                        {"path": each["path"], "uploadMode": "regular", "shouldIgnore": False}
                        for each in asked
                    ]
                }
            )
        if action == "commit":
            changes = [(line["key"], line["value"]) for line in map(json.loads, body.splitlines())]
            gone = [value["path"] for key, value in changes if key == "deletedFile"]
            added = {
                value["path"]: base64.b64decode(value["content"]) for key, value in changes if key == "file"
            }
            repo.commit({path: data for path, data in files.items() if path not in gone} | added)
            return self._send(
                {"commitUrl": f"http://{self.headers['Host']}/{name}/commit/{commit}", "commitOid": commit}
            )
        if action in (None, "revision"):
            siblings = [{"rfilename": path} for path in files]
            return self._send(
                {
                    "id": name.removeprefix("datasets/"),
                    "sha": commit,
                    "private": repo.private,
                    "siblings": siblings,
                }
            )
        return self._send({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

    def _send(self, content, status=200, headers=()):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def _tag(data):
    return hashlib.sha1(data).hexdigest()
