"""The S3 clients, which follow the usual AWS settings, and what their errors mean."""

import os
import random
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any

from raygest.errors import InputError, RaygestError
from raygest.storage.locations import S3, is_s3

PATIENCE_SECONDS = 120  # For a server that is away or busy.
BUSY = (500, 502, 503, 504)
ARROW_ATTEMPTS = 16  # With backoff, these last about as long.
DOWNLOAD_ATTEMPTS = 5
KEYS_PER_REQUEST = 1000
# Any other endpoint, such as one of PrivateLink, is the user's choice.
AWS_ENDPOINT = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")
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
    """The bucket and the key of an s3:// URI."""
    bucket, _, key = uri.removeprefix(S3).partition("/")
    return bucket, key


@cache
def client(*, patient: bool = True) -> Any:
    """This process's boto3 client. A patient one waits out an outage, for PATIENCE_SECONDS."""
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": 4}
    config = Config(retries=retries, connect_timeout=5, max_pool_connections=32)
    s3_client = boto3.Session().client("s3", config=config)
    if patient:
        s3_client.meta.events.register_last("needs-retry.s3", _pause_in_outage)
    return s3_client


def _pause_in_outage(
    response: Any, caught_exception: Exception | None, request_dict: Any, **_: Any
) -> float | None:
    """The seconds until another try, or None for no more.

    boto3's own tries come from a quota that a few threads use up at once.
    """
    from botocore import exceptions

    context = request_dict["context"]
    deadline = context.setdefault("raygest_deadline", time.monotonic() + PATIENCE_SECONDS)
    is_away = isinstance(caught_exception, exceptions.ConnectionError | exceptions.HTTPClientError)
    is_busy = response is not None and response[0].status_code in BUSY
    if (is_away or is_busy) and time.monotonic() < deadline:
        return random.uniform(1, 3)
    return None


@cache
def arrow_filesystem(bucket: str) -> Any:
    """The pyarrow file system for a bucket.

    pyarrow ignores most AWS settings, and does not follow a bucket to its region, so boto3 tells
    it.
    """
    import botocore.session
    from pyarrow import fs

    try:
        answer = client().head_bucket(Bucket=bucket)
    except client().exceptions.ClientError as error:
        answer = error.response  # A refusal names the region too.
    meta = client().meta
    headers = answer["ResponseMetadata"]["HTTPHeaders"]
    region = headers.get("x-amz-bucket-region") or meta.region_name
    is_aws = AWS_ENDPOINT.fullmatch(meta.endpoint_url)
    certificates = botocore.session.get_session().get_config_variable("ca_bundle")
    return fs.S3FileSystem(
        tls_ca_file_path=certificates or os.environ.get("REQUESTS_CA_BUNDLE"),
        endpoint_override=None if is_aws else meta.endpoint_url,
        region=region.replace("aws-global", "us-east-1"),
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=ARROW_ATTEMPTS),
    )


def get(uri: str, most: int | None) -> bytes:
    """An object's content, or its first `most` bytes.

    boto3 retries a request, but not an answer that breaks off, so that is retried here.
    """
    from botocore import exceptions

    def attempt() -> bytes:
        bucket, key = split(uri)
        answer = client().get_object(Bucket=bucket, Key=key)
        with closing(answer["Body"]) as body:
            if most is not None and most < answer["ContentLength"]:
                return body.read(most)
            # Only a whole read is checked against the length and the checksum.
            return body.read()

    for _ in range(DOWNLOAD_ATTEMPTS - 1):
        with suppress(exceptions.ResponseStreamingError, exceptions.IncompleteReadError):
            return attempt()
    return attempt()


def delete(bucket: str, keys: Sequence[str]) -> None:
    """Deletes objects in batches, and raises the first refusal."""
    for start in range(0, len(keys), KEYS_PER_REQUEST):
        objects = [{"Key": key} for key in keys[start : start + KEYS_PER_REQUEST]]
        answer = client().delete_objects(Bucket=bucket, Delete={"Objects": objects})
        # S3 answers 200 to a batch even if it refuses every key in it.
        refusals = answer.get("Errors", [])
        if refusals:
            refusal = refusals[0]
            raise _answered(f"{S3}{bucket}/{refusal['Key']}", refusal["Code"])


def require_reachable(location: str) -> None:
    """Fails soon if a location is on S3 and cannot be listed.

    At the start of a command, a wrong address is likelier than an outage, so it is not waited for.
    """
    if is_s3(location):
        bucket, key = split(location)
        with explained(location):
            client(patient=False).list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)


@contextmanager
def explained(location: str) -> Iterator[None]:
    """Turns boto3's errors into raygest's, with a line that names the location."""
    from boto3.exceptions import S3UploadFailedError
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        raise _answered(location, error_code(error)) from None
    except S3UploadFailedError as error:
        raise _answered(location, error_code(error.__context__)) from None
    except exceptions.SSLError:
        raise InputError(
            f"{location}: the certificate of {client().meta.endpoint_url} is not trusted; "
            "name its authority's file in AWS_CA_BUNDLE"
        ) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError):
        raise RaygestError(
            f"{location}: the S3 server at {client().meta.endpoint_url} does not answer"
        ) from None
    except exceptions.BotoCoreError as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{location}: {cause}") from None


def error_code(error: BaseException | None) -> str:
    """The code in S3's answer, such as `NoSuchKey`, or the text `None` if the error has none."""
    response = getattr(error, "response", {})
    return str(response.get("Error", {}).get("Code"))


def _answered(location: str, code: str) -> RaygestError:
    if code in REFUSALS:
        return InputError(f"{location}: {REFUSALS[code]}")
    return RaygestError(f"{location}: the S3 server answered {code}")
