"""S3, GCS and Azure Blob Storage, for the journal, lakes and archives. See docs/object-stores.md."""

from tailrace.buckets.bucket import Bucket, Entry
from tailrace.buckets.clients import environment
from tailrace.buckets.prefetch import prefetched
from tailrace.buckets.urls import is_url, normalised, split

__all__ = ["Bucket", "Entry", "environment", "is_url", "normalised", "prefetched", "split"]
