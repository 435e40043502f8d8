"""For speed.py: Flower's version and its median round of evaluations that do no work.

It runs under a python that has flwr, with a server and its client processes on loopback.
"""

import logging
import socket
import subprocess
import sys
import time

import flwr
import numpy as np

ROUNDS = 100


class Client(flwr.client.NumPyClient):
    def evaluate(self, parameters, config):
        return 0.0, 30, {}


class EvaluateOnly(flwr.server.strategy.FedAvg):
    def __init__(self, clients):
        weights = flwr.common.ndarrays_to_parameters([np.zeros(16)])
        super().__init__(
            min_available_clients=clients, min_evaluate_clients=clients, initial_parameters=weights
        )
        self.ends = []

    def configure_fit(self, server_round, parameters, client_manager):
        return []

    def aggregate_evaluate(self, server_round, results, failures):
        assert len(results) == self.min_evaluate_clients
        self.ends.append(time.perf_counter())
        return 0.0, {}


def serve(count):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    clients = [subprocess.Popen([sys.executable, __file__, address]) for _ in range(count)]
    strategy = EvaluateOnly(count)
    try:
        config = flwr.server.ServerConfig(num_rounds=ROUNDS)
        flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    finally:
        for client in clients:
            client.kill()
            client.wait()
    print(flwr.__version__, np.median(np.diff(strategy.ends)))


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    if sys.argv[1].isdigit():
        serve(int(sys.argv[1]))
    else:
        flwr.client.start_client(
            server_address=sys.argv[1], client=Client().to_client(), max_wait_time=60
        )
