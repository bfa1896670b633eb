"""HTTP spelled out by hand."""

import http.client
import json
import socket

from kit.waiting import PATIENCE


class Wire:
    """One TCP connection to a server."""

    def __init__(self, server):
        host, port = server.http.split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")
        self.send = self.socket.sendall

    @staticmethod
    def head(method, path, *headers):
        return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()

    @classmethod
    def post(cls, path, document):
        body = json.dumps(document).encode()
        return cls.head("POST", path, f"Content-Length: {len(body)}") + body

    def response(self):
        """The status and the body of the next response."""
        status = int(self.reader.readline().split()[1])
        headers = http.client.parse_headers(self.reader)
        if headers["Transfer-Encoding"] != "chunked":
            return status, self.reader.read(int(headers["Content-Length"] or 0))
        body = b""
        while size := int(self.reader.readline(), 16):
            body += self.reader.read(size + 2)[:-2]
        self.reader.readline()
        return status, body

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()
        self.socket.close()
