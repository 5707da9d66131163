"""A stand-in for the part of Google Cloud Storage's XML API that obstore uses. It is not Google's code."""

import itertools
import re
import threading
import time
import uuid
from collections import namedtuple
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from tailrace.sandbox.process import HOST
from tailrace.sandbox.server import Service

Stored = namedtuple("Stored", "data generation time metadata")
TOKEN = "made-up-bearer-token"
PAGE = 50


class GcsStandIn(Service):
    """`requests` logs (method or LIST, key). Each of `faults`, (method, status, whether the request takes
    effect first), spoils one request; a status of None drops the connection."""

    def __init__(self):
        self.buckets, self.uploads, self.requests, self.faults = {}, {}, [], []
        self.lock, self._generations, self._server = threading.Lock(), itertools.count(1), None

    def start(self):
        if not self._server:
            self._server = _Server((HOST, 0), _Handler)
            self._server.store = self
            threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def environment(self):
        return {
            "GOOGLE_BASE_URL": f"http://{HOST}:{self._server.server_port}",
            "GOOGLE_ALLOW_HTTP": "true",
            "GOOGLE_BEARER_TOKEN": TOKEN,
        }

    def bucket(self):
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.buckets[name] = {}
        return f"gs://{name}"

    def answer(self, method, bucket, key, query, headers, body):
        if headers["authorization"] != f"Bearer {TOKEN}":
            return _error(403, "AccessDenied", headers["authorization"])
        if (objects := self.buckets.get(bucket)) is None:
            return _error(404, "NoSuchBucket")
        if method == "LIST":
            return 200, {}, _listing(objects, query)
        if "uploads" in query:
            self.uploads[id := uuid.uuid4().hex] = {}
            return 200, {}, _xml("InitiateMultipartUploadResult", UploadId=id)
        if "partNumber" in query:
            self.uploads[query["uploadId"]][int(query["partNumber"])] = body
            return 200, {"ETag": f'"{query["partNumber"]}"'}, ""
        if method == "POST":
            whole = b"".join(part for _, part in sorted(self.uploads.pop(query["uploadId"]).items()))
            objects[key] = Stored(whole, next(self._generations), time.time(), {})
            return 200, _headers(objects[key]), _xml("CompleteMultipartUploadResult", ETag="whole")
        if method == "PUT":
            generation = objects[key].generation if key in objects else 0
            if int(headers.get("x-goog-if-generation-match", generation)) != generation:
                return _error(412, "PreconditionFailed")
            metadata = {name: value for name, value in headers.items() if name.startswith("x-goog-meta-")}
            objects[key] = Stored(body, next(self._generations), time.time(), metadata)
            return 200, _headers(objects[key]), ""
        if key not in objects:
            return _error(404, "NoSuchKey")
        if method == "DELETE":
            del objects[key]
            return 204, {}, ""
        return _content(objects[key], headers["range"])


def _xml(root, inner="", **fields):
    return f"<{root}>{''.join(f'<{k}>{escape(str(v))}</{k}>' for k, v in fields.items())}{inner}</{root}>"


def _error(status, code, message=""):
    return status, {}, _xml("Error", Code=code, Message=message)


def _headers(stored):
    return stored.metadata | {
        "ETag": f'"{stored.generation}"',
        "x-goog-generation": stored.generation,
        "Last-Modified": formatdate(stored.time, usegmt=True),
    }


def _content(stored, span):
    if not span:
        return 200, _headers(stored), stored.data
    size, (first, last) = len(stored.data), re.fullmatch(r"bytes=(\d*)-(\d*)", span).groups()
    start = int(first) if first else max(0, size - int(last))
    end = min(size, int(last) + 1) if first and last else size
    if start >= size:
        return _error(416, "InvalidRange")
    return (
        206,
        _headers(stored) | {"Content-Range": f"bytes {start}-{end - 1}/{size}"},
        stored.data[start:end],
    )


def _listing(objects, query):
    prefix, found = query.get("prefix", ""), {}
    for key, stored in objects.items():
        if key.startswith(prefix) and key > query.get("start-after", ""):
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                found[f"{prefix}{folder}/"] = _xml("CommonPrefixes", Prefix=f"{prefix}{folder}/")
            else:
                when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(stored.time))
                tag = _headers(stored)["ETag"]
                found[key] = _xml("Contents", Key=key, Size=len(stored.data), LastModified=when, ETag=tag)
    keys = sorted(key for key in found if key > query.get("continuation-token", ""))
    more = {"NextContinuationToken": keys[PAGE - 1]} if len(keys) > PAGE else {}
    return _xml("ListBucketResult", "".join(sorted(found[key] for key in keys[:PAGE])), **more)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        store, (path, _, query) = self.server.store, self.path.partition("?")
        bucket, _, key = unquote(path[1:]).partition("/")
        query = dict(parse_qsl(query, keep_blank_values=True))
        method = self.command if key else "LIST"
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with store.lock:
            store.requests.append((method, key or query.get("prefix", "")))
            fault = store.faults.pop(0) if store.faults and store.faults[0][0] == method else None
            if not fault or fault[2]:
                status, headers, content = store.answer(method, bucket, key, query, self.headers, body)
        if fault:
            if fault[1] is None:
                self.close_connection = True
                return
            status, headers, content = _error(fault[1], "Injected")
        content = content.encode() if isinstance(content, str) else content
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if method != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass
