"""A real S3 server on loopback: SeaweedFS."""

import contextlib

from pyarrow.fs import S3FileSystem

from tests.support.commands import free_port, serving


@contextlib.contextmanager
def s3_server(folder, monkeypatch):
    """Yields a function that gives the URI of a name in its bucket."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")  # The server takes its one account from these too.
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    options = [f"-{name}.port={port}" for name, port in ports.items()]
    options += [f"-{name}.port.grpc={free_port()}" for name in ports]
    options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3", "-master.volumeSizeLimitMB=64"]
    options += ["-master.telemetry=false", "-s3.port.iceberg=0"]
    endpoint = f"http://127.0.0.1:{ports['s3']}"
    with serving(["weed", "server", *options], ports["s3"], folder / "weed.log", cwd=folder):
        S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True).create_dir("bucket")
        yield lambda name: f"s3://bucket/{name}?endpoint_override={endpoint}&region=us-east-1"
