"""Records which Temporal namespaces use a blob store, since `prune` sees the runs of only one."""

import logging

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError
from tenacity import before_sleep_log, retry, retry_if_exception_type, wait_fixed

from perdure.errors import UnavailableError
from perdure.storage.blobs import BlobStore

NAMESPACES_PREFIX = "namespaces"
_RETRY_INTERVAL_SECONDS = 5
_logger = logging.getLogger(__name__)


async def get_namespace_blob_name(client: Client) -> str:
    """Name the blob after the namespace's id, since every embedded namespace is named `default`."""
    request = DescribeNamespaceRequest(namespace=client.namespace)
    response = await client.workflow_service.describe_namespace(request, retry=True)
    return f"{NAMESPACES_PREFIX}/{response.namespace_info.id}"


@retry(
    retry=retry_if_exception_type((RPCError, UnavailableError, OSError)),
    wait=wait_fixed(_RETRY_INTERVAL_SECONDS),
    before_sleep=before_sleep_log(_logger, logging.INFO),
)
async def register_namespace(client: Client, blobs: BlobStore) -> None:
    """Record the client's namespace. Retries forever, as a worker may start before its storage."""
    description = f"{client.namespace} at {client.service_client.config.target_host}"
    await blobs.write(await get_namespace_blob_name(client), description.encode())
