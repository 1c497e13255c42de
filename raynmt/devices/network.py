"""Keeping the ranks' sockets on one address. By default gloo, NCCL and torch's store listen wherever they can."""

import ipaddress
import os
import socket
from datetime import timedelta

import torch.distributed as dist


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _interface_of(host: str) -> str | None:
    if _is_loopback(host):  # It also answers on addresses that it does not list, such as 127.0.0.2.
        for _, name in socket.if_nameindex():
            if name in ("lo", "lo0"):
                return name
    import psutil  # Imported here, so that `python -m raynmt.checking` needs only torch.

    interfaces = psutil.net_if_addrs().items()
    return next((name for name, addresses in interfaces if any(each.address == host for each in addresses)), None)


def confine_collectives(host: str) -> None:
    """Have this process's gloo and NCCL use the interface that has the address `host`.

    An interface that the user has set is kept, except on loopback. GPU images often set a network interface for NCCL,
    which has no authentication, and ranks on one machine do not need the network.
    """
    if (interface := _interface_of(host)) is None:
        return
    # NCCL takes a name as a prefix, unless it follows an equals sign.
    variables = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
    if _is_loopback(host):
        os.environ.update(variables, NCCL_IB_DISABLE="1")
    else:
        os.environ.update({name: value for name, value in variables.items() if name not in os.environ})


def host_store(host: str, timeout: timedelta) -> dist.TCPStore:
    """The ranks' rendezvous store. It listens on `host` only, on a free `port`."""
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    return dist.TCPStore(
        host, port, is_master=True, timeout=timeout, wait_for_workers=False, master_listen_fd=listener.detach()
    )
