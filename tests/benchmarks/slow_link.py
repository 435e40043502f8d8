"""For speed.py: forwards a loopback port to HOST:PORT, and adds SECONDS to each round trip."""

import asyncio
import sys
from contextlib import suppress


async def forward(source, sink, delay):
    loop, due = asyncio.get_running_loop(), asyncio.Queue()

    async def deliver():
        while (item := await due.get())[1]:
            await asyncio.sleep(item[0] - loop.time())
            sink.write(item[1])
        sink.close()

    delivering = asyncio.create_task(deliver())
    with suppress(OSError):
        while data := await source.read(2**20):
            due.put_nowait((loop.time() + delay, data))
    due.put_nowait((0, b""))
    await delivering


async def serve(target, seconds):
    async def connect(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
        await asyncio.gather(
            forward(near_reader, far_writer, seconds / 2),
            forward(far_reader, near_writer, seconds / 2),
        )

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.sleep(600)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], float(sys.argv[2])))
