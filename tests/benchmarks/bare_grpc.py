"""The yardstick for speed.py: a grpc.aio server on loopback that does no work."""

import asyncio

import grpc

CHUNK = bytes(2**20)


async def echo(request, context):
    return request


async def stream(request, context):
    for _ in range(int(request)):
        yield CHUNK


async def serve():
    methods = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo),
        "Stream": grpc.unary_stream_rpc_method_handler(stream),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Bare", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination(timeout=600)


if __name__ == "__main__":
    asyncio.run(serve())
