"""A loopback server that keeps the rules which Google documents for tokens, Drive and Sheets."""

import base64
import http.server
import json
import re
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

EMAIL = "robot@project.example.com"


class Refusal(Exception):
    pass


def require(condition, status, message):
    if not condition:
        raise Refusal(status, message)


def decode(part):
    require("=" not in part, 400, "invalid_grant: padded")
    return base64.urlsafe_b64decode(part + "==")


def new_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def column_number(letters):
    return sum((ord(c) - 64) * 26**i for i, c in enumerate(reversed(letters))) - 1


class Sheets(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = new_key()
        self.lock = threading.Lock()
        self.titles = ["it's \\ ours"]
        self.tabs = {}
        self.tokens = set()
        self.calls = []
        self.faults = []  # (part of a path, status, whether the call takes effect first)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def key_file(self, key=None):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        pem = (key or self.key).private_bytes(*form, serialization.NoEncryption()).decode()
        return json.dumps(
            {"client_email": EMAIL, "private_key": pem, "token_uri": f"{self.url}/token"}
        )

    def rows(self, tab="looptap"):
        cells = self.tabs[tab]["cells"]
        headings = {column: value for (row, column), value in cells.items() if row == 0}
        lines = sorted({row for row, _ in cells} - {0})
        return [
            {headings[c]: v for (r, c), v in cells.items() if r == line and v != ""}
            for line in lines
        ]

    def answer(self, method, target, token, body):
        path, query = unquote(urlsplit(target).path), dict(parse_qsl(urlsplit(target).query))
        if path == "/token":
            return self.grant(dict(parse_qsl(body)))
        self.calls.append((time.monotonic(), method))
        recent = [at for at, kind in self.calls if kind == method and at > time.monotonic() - 60]
        require(len(recent) <= 60, 429, "RESOURCE_EXHAUSTED")
        require(token in self.tokens, 401, "UNAUTHENTICATED")
        fault = self.faults.pop(0) if self.faults and self.faults[0][0] in path else None
        if not fault or fault[2]:
            result = self.route(method, path, query, json.loads(body or "null"))
        require(not fault, fault and fault[1], "usageLimits")
        return result

    def grant(self, form):
        require(form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer", 400, "type")
        header, claims, signature = form["assertion"].split(".")
        try:
            signed = f"{header}.{claims}".encode()
            self.key.public_key().verify(
                decode(signature), signed, padding.PKCS1v15(), hashes.SHA256()
            )
        except InvalidSignature:
            raise Refusal(400, "invalid_grant: Invalid JWT Signature") from None
        header, claims = json.loads(decode(header)), json.loads(decode(claims))
        require(header["alg"] == "RS256" and claims["iss"] == EMAIL, 400, "invalid_grant")
        require(claims["aud"] == f"{self.url}/token", 400, "invalid_grant: audience")
        require(
            claims["iat"] - 5 < time.time() < claims["exp"] <= claims["iat"] + 3600, 400, "time"
        )
        require(
            "https://www.googleapis.com/auth/spreadsheets" in claims["scope"].split(), 400, "scope"
        )
        token = str(time.monotonic_ns())
        self.tokens.add(f"Bearer {token}")
        return {"access_token": token, "expires_in": 3599}

    def route(self, method, path, query, body):
        if path == "/drive/v3/files":
            title = re.sub(
                r"\\(.)", r"\1", re.match(r"name='((?:[^'\\]|\\.)*)' and ", query["q"])[1]
            )
            if "pageToken" not in query:  # a page may be empty though more follow
                return {"files": [], "nextPageToken": "a+b"}
            return {"files": [{"id": "ID"} for each in self.titles if each == title]}
        rest = path.removeprefix("/v4/spreadsheets/ID")
        if (method, rest) == ("GET", ""):
            return {"sheets": [{"properties": self.properties(title)} for title in self.tabs]}
        if rest == ":batchUpdate":
            return {"replies": [self.change(request) for request in body["requests"]]}
        if rest == "/values:batchUpdate":
            for entry in body["data"]:
                self.put(*self.locate(entry["range"]), entry["values"][0], body)
            return {}
        if rest.endswith(":append"):
            tab, _, _ = self.locate(rest.removeprefix("/values/").removesuffix(":append"))
            row = 1 + max((row for row, _ in tab["cells"]), default=-1)
            tab["rows"] += query["insertDataOption"] == "INSERT_ROWS"
            self.put(tab, row, 0, body["values"][0], query)
            return {"updates": {"updatedRange": f"'any 1'!A{row + 1}"}}
        return self.read(rest.removeprefix("/values/"), query)

    def properties(self, title):
        tab = self.tabs[title]
        grid = {"rowCount": tab["rows"], "columnCount": tab["columns"]}
        return {"sheetId": list(self.tabs).index(title) + 7, "title": title, "gridProperties": grid}

    def change(self, request):
        if "addSheet" in request:
            title = request["addSheet"]["properties"]["title"]
            require(title not in self.tabs and len(title) <= 100, 400, "that sheet already exists")
            self.tabs[title] = {"rows": 2, "columns": 26, "cells": {}}
            return {"addSheet": {"properties": self.properties(title)}}
        grow = request["appendDimension"]
        list(self.tabs.values())[grow["sheetId"] - 7][grow["dimension"].lower()] += grow["length"]
        return {}

    def split(self, cells):
        match = re.fullmatch(r"'((?:[^']|'')*)'!(.*)", cells)
        require(match and match[1].replace("''", "'") in self.tabs, 400, "Unable to parse range")
        return self.tabs[match[1].replace("''", "'")], match[2]

    def locate(self, cells):
        tab, cell = self.split(cells)
        letters, digits = re.fullmatch(r"([A-Z]+)(\d+)", cell).groups()
        return tab, int(digits) - 1, column_number(letters)

    def put(self, tab, row, column, values, options):
        require(
            row < tab["rows"] and column + len(values) <= tab["columns"], 400, "exceeds grid limits"
        )
        for offset, value in enumerate(values):
            is_formula = options["valueInputOption"] != "RAW" and str(value).startswith("=")
            tab["cells"][row, column + offset] = "a formula's result" if is_formula else value

    def read(self, cells, query):
        tab, cell = self.split(cells)
        along = {"1:1": 1, "A:A": 0}[cell]
        found = {
            place[along]: value for place, value in tab["cells"].items() if place[1 - along] == 0
        }
        values = [str(found.get(i, "")) for i in range(max(found, default=-1) + 1)]
        is_one_list = along == 1 or query.get("majorDimension") == "COLUMNS"
        return {"values": [values] if is_one_list else [[v] for v in values]} if values else {}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        try:
            with self.server.lock:
                status, reply = (
                    200,
                    self.server.answer(
                        self.command, self.path, self.headers["Authorization"], body
                    ),
                )
        except Refusal as refusal:
            status, reply = refusal.args[0], {"error": {"message": refusal.args[1]}}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
