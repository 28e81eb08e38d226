"""Forwards on loopback, and delays each request: delay_proxy.py PORT TARGET_PORT SECONDS http|tcp

Over `tcp`, whatever the client sends at once counts as a request.
`GET /_requests` answers with the method and path of each request since the last such call.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress

import uvloop

REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1.1\r\n")


async def serve(port, target, delay, is_http):
    requests = []

    async def forward(source, sink, client=None):
        with suppress(OSError):
            while content := await source.read(1 << 18):
                if client and (line := REQUEST_LINE.match(content)):
                    if line[2] == b"/_requests":
                        body = json.dumps(requests).encode()
                        client.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
                        requests.clear()
                        continue
                    requests.append([line[1].decode(), line[2].decode()])
                    await asyncio.sleep(delay)
                elif client and not is_http:
                    requests.append(["", ""])
                    await asyncio.sleep(delay)
                sink.write(content)
                await sink.drain()
        sink.close()

    async def connected(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(forward(reader, far_writer, writer), forward(far_reader, writer))

    await (await asyncio.start_server(connected, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4] == "http"))
