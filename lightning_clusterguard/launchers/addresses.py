"""The addresses and ports at which ranks meet."""

import ipaddress
import zlib

DEFAULT_PORT = 29500
RENDEZVOUS_PORT = 29400
"""torchrun's own for its c10d backend."""
FALLBACK_PORT = 12910
"""Lightning's own, under Slurm or torchrun, where nothing gives another."""


def port_for(name: str, offset: int = 0) -> int:
    """A port below the ephemeral range, and clear of Lightning's and torchrun's own."""
    return 25000 + (zlib.crc32(name.encode(errors="replace")) + offset) % 4000


def is_loopback(address: str | None) -> bool:
    try:
        return ipaddress.ip_address((address or "").strip("[]")).is_loopback
    except ValueError:
        return (address or "").lower().partition(".")[0] == "localhost"
