"""The objects under one prefix of an S3 bucket. Only this module uses boto3."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.store.paths import S3Url, after_scheme

CONNECTIONS = 16

_UNMET_CONDITION = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class Object(NamedTuple):
    content: bytes
    etag: str


class Objects:
    """The endpoint and the credentials come from where AWS's own tools take them."""

    def __init__(self, url: FilePath) -> None:
        bucket, _, prefix = after_scheme(url).partition("/")
        if ":" in bucket or "@" in bucket:
            raise ShotmillError(
                "an s3:// URL holds only a bucket and a path. Give the server in AWS_ENDPOINT_URL, "
                "and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        self.url = S3Url("s3:", bucket, prefix.lstrip("/"))
        if len(self.url.parts) < 3 or ".." in self.url.parts:
            raise ShotmillError(f"{self.url} must name a store in a bucket: s3://BUCKET/a.zarr")
        self._bucket, self._prefix = bucket, "/".join(self.url.parts[2:]) + "/"
        config = Config(connect_timeout=10, max_pool_connections=CONNECTIONS + 1)
        with self._naming():
            self._client = boto3.Session().client("s3", config=config)

    def list_keys(self) -> Iterator[str]:
        with self._naming():
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix):
                keys = (each["Key"] for each in page.get("Contents", ()))
                yield from (key.removeprefix(self._prefix) for key in keys if key[-1] != "/")

    def get(self, key: str) -> Object | None:
        with self._naming():
            try:
                found = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
            except self._client.exceptions.NoSuchKey:
                return None
            return Object(found["Body"].read(), found["ETag"])

    def put(self, key: str, content: bytes, replacing: str | None) -> str | None:
        """Write an object only if its ETag is `replacing` or, for None, if it is absent.

        Returns its new ETag, or None if someone else has changed it.
        """
        place = {"Bucket": self._bucket, "Key": self._prefix + key}
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}
        with self._naming():
            try:
                return str(self._client.put_object(**place, **condition, Body=content)["ETag"])
            except ClientError as error:
                if error.response["Error"]["Code"] not in _UNMET_CONDITION:
                    raise
        # If an answer is lost, boto3 sends the write again, and it conflicts with itself.
        return found.etag if (found := self.get(key)) and found.content == content else None

    def delete(self, key: str) -> None:
        with self._naming():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except NoCredentialsError:
            raise ShotmillError(
                f"{self.url} needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_PROFILE."
            ) from None
        except (BotoCoreError, ClientError, ValueError) as error:
            raise ShotmillError(f"{self.url} cannot be used: {error}") from None
