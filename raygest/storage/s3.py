"""The S3 clients, which follow the usual AWS settings, and what their errors mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from raygest.errors import InputError, RaygestError
from raygest.storage.locations import S3, is_s3

ATTEMPTS = 16  # With backoff, these outlast an outage of a minute or more.
KEYS_PER_REQUEST = 1000
DENIED = "access was denied; check the AWS credentials and what they may do in this bucket"
REFUSALS = {
    "403": DENIED,
    "404": "no such file",
    "AccessDenied": DENIED,
    "ExpiredToken": "the AWS credentials have expired",
    "InvalidAccessKeyId": "the server does not know the AWS access key",
    "InvalidBucketName": "no such bucket",
    "NoSuchBucket": "no such bucket",
    "NoSuchKey": "no such file",
    "SignatureDoesNotMatch": "the AWS secret key is wrong",
}


def split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix(S3).partition("/")
    return bucket, key


@cache
def client(attempts: int = ATTEMPTS) -> Any:
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": attempts}
    return boto3.Session().client("s3", config=Config(retries=retries, connect_timeout=5, max_pool_connections=32))


@cache
def arrow_filesystem() -> Any:
    from pyarrow import fs

    meta = client().meta  # pyarrow ignores most AWS settings, so it is told what boto3 made of them.
    return fs.S3FileSystem(
        endpoint_override=None if meta.endpoint_url.endswith(".amazonaws.com") else meta.endpoint_url,
        region=meta.region_name.replace("aws-global", "us-east-1"),
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=ATTEMPTS),
    )


def require_reachable(location: str) -> None:
    """At the start of a job, a wrong address is likelier than an outage, so it is not waited for."""
    if is_s3(location):
        bucket, key = split(location)
        with explained(location):
            client(attempts=4).list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)


@contextmanager
def explained(location: str) -> Iterator[None]:
    from boto3.exceptions import S3UploadFailedError
    from botocore import exceptions

    try:
        yield
    except (exceptions.ClientError, S3UploadFailedError) as error:
        code = error_code(error if isinstance(error, exceptions.ClientError) else error.__context__)
        if code in REFUSALS:
            raise InputError(f"{location}: {REFUSALS[code]}") from None
        raise RaygestError(f"{location}: the S3 server answered {code}") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError):
        raise RaygestError(f"{location}: the S3 server at {client().meta.endpoint_url} does not answer") from None
    except exceptions.BotoCoreError as error:
        raise InputError(f"{location}: {' '.join(str(error).split())}") from None


def error_code(error: BaseException | None) -> str:
    return str(getattr(error, "response", {}).get("Error", {}).get("Code"))
