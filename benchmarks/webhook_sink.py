"""Accepts every webhook, and answers a GET with their number: python benchmarks/webhook_sink.py PORT"""

import asyncio
import re
import sys

import uvloop


class WebhookSink(asyncio.Protocol):
    count = 0

    def connection_made(self, transport):
        self.transport = transport
        self.received = b""

    def data_received(self, data):
        self.received += data
        head, is_whole, body = self.received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: *(\d+)", head)
        if is_whole and len(body) >= (int(length[1]) if length else 0):
            self.received = b""
            WebhookSink.count += head.startswith(b"POST")
            reply = b"%d" % WebhookSink.count
            self.transport.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(reply), reply))


async def main():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(WebhookSink, "127.0.0.1", int(sys.argv[1]), backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
