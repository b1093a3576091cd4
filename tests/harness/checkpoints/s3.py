"""A real S3 server on loopback, and an environment in which nothing else can be contacted."""

import contextlib
import os

import pytest


@contextlib.contextmanager
def local_bucket():
    """Yields the URL of an empty bucket. Child processes reach it too."""
    import s3fs
    from moto.server import ThreadedMotoServer

    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
        server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        try:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
            s3fs.S3FileSystem.clear_instance_cache()
            files = s3fs.S3FileSystem()
            files.mkdir("bucket", region_name="eu-west-1")
            yield "s3://bucket"
            files.rm("bucket", recursive=True)  # Moto keeps its buckets for the whole process.
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
            server.stop()
