"""Real servers for the tests, bound to the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from conftest import build_environment

from factmill.resources.downloads import install_conda_package

SECRET = "never/in-any-log-0123456789"


def find_free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.1)
    raise TimeoutError(condition)


def kill_process_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def start_process(arguments, log_path, cwd=None, **variables):
    """Start a process in a new process group, and kill that group when the block ends."""
    with open(log_path, "w") as file:
        process = subprocess.Popen(
            list(map(str, arguments)),
            stdout=file,
            stderr=file,
            cwd=cwd,
            env=build_environment(**variables),
            process_group=0,
            # A shell starts a background command, which pytest may be, with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        kill_process_group(process)


@contextmanager
def start_s3_server(directory):
    """Start SeaweedFS with a bucket named `facts`, and yield a client's environment variables."""
    import s3fs

    weed = install_conda_package("seaweedfs", ">=4", with_dependencies=True) / "bin" / "weed"
    key = {"accessKey": "AKIAFORTHETESTS", "secretKey": SECRET}
    user = {"name": "tests", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "users.json").write_text(json.dumps({"identities": [user]}))
    port_options = [
        f"{service}.port{suffix}"
        for service in ("master", "volume", "filer", "s3")
        for suffix in ("", ".grpc")
    ]
    ports = dict(zip(port_options, find_free_ports(len(port_options)), strict=True))
    options = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    options += [
        "-s3",
        "-s3.config=users.json",
        "-dir=.",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
    ]
    options += [f"-{name}={port}" for name, port in ports.items()]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    with start_process([weed, "server", *options], directory / "log", directory):
        wait_until(
            lambda: socket.create_connection(("127.0.0.1", ports["s3.port"])).close() is None
        )
        client = s3fs.S3FileSystem(key=key["accessKey"], secret=SECRET, endpoint_url=url)
        wait_until(lambda: client.mkdir("facts") is None)
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": key["accessKey"],
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
