"""A GCS for fleets too large for real Ray. It speaks the real protocol, on port 6379.

With --state, it serves the state that is serialized in that file. With --home, it lists each node
that has sent "<instance id> <node type>" to UDP port 6379. It then begins to answer at the first
such greeting, with TLS if that home folder holds a node's certificate.
"""

import argparse
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from pathlib import Path

import grpc

from rayherd.ray_client.gcs_messages import message

COMMAND = (sys.executable, "-m", "benchmarks.stand_in_gcs")
SESSION = "stand-in"
IDLE = 3
RAYLETS = ip_address("127.1.0.1")


class Handler(grpc.GenericRpcHandler):
    def __init__(self, fixed):
        self.fixed = fixed
        self.nodes, self.values = [], {}

    def service(self, call):
        def answer(request, context):
            if "authorization" not in dict(call.invocation_metadata):
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "InvalidAuthToken")
            return self.reply(call.method.rpartition("/")[2], request)

        return grpc.unary_unary_rpc_method_handler(answer)

    def reply(self, method, request):
        nodes = list(self.nodes)
        if method == "InternalKVPut":
            entry = message("PutRequest").FromString(request)
            self.values[entry.key] = entry.value
        if method == "InternalKVGet":
            value = self.values.get(message("GetRequest").FromString(request).key)
            return message("GetReply")(value=value).SerializeToString()
        if method == "GetClusterResourceState":
            state = {"session": SESSION, "nodes": nodes}
            return self.fixed or message("StateReply")(state=state).SerializeToString()
        if method == "GetAllNodeInfo":
            # The head connects to each raylet once. A loopback address of ours stands in for each:
            # a host's only open port is sshd's, which would start a process for the connection.
            ports = [
                {"node_id": node["node_id"], "address": str(RAYLETS + number), "port": 6379}
                for number, node in enumerate(nodes)
            ]
            return message("NodeInfoReply")(nodes=ports).SerializeToString()
        return b""


def listen(server, certificate=None):
    if certificate:
        pair = certificate.with_suffix(".key").read_bytes(), certificate.read_bytes()
        server.add_secure_port("0.0.0.0:6379", grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port("0.0.0.0:6379")
    server.start()


def main(state, home):
    handler = Handler(state.read_bytes() if state else b"")
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    if state:
        listen(server)
    with socket.socket(type=socket.SOCK_DGRAM) as door:
        door.bind(("0.0.0.0", 6379))
        print("ready", flush=True)
        while True:
            greeting, (address, _) = door.recvfrom(1000)
            if not handler.nodes:
                listen(server, *home.glob(".rayherd/*/*/tls/node.crt"))
            instance_id, node_type = greeting.decode().split()
            total = {"CPU": 1} | ({} if handler.nodes else {"node:__internal_head__": 1})
            handler.nodes.append(
                {
                    "node_id": len(handler.nodes).to_bytes(28),
                    "instance_id": instance_id,
                    "node_type": node_type,
                    "address": address,
                    "status": IDLE,
                    "total": total,
                    "available": total,
                }
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path)
    parser.add_argument("--home", type=Path)
    main(**vars(parser.parse_args()))
