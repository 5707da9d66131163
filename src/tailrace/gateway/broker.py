"""What a client is told of topics and of the cluster, which is this one gateway."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any

from kafka.protocol.admin import DescribeConfigsResponse
from kafka.protocol.metadata import FindCoordinatorResponse, MetadataResponse
from kafka.protocol.producer import ProduceResponse

from tailrace.gateway.catalog import Catalog
from tailrace.gateway.follower import Follower
from tailrace.gateway.login import Viewer
from tailrace.gateway.settings import Address
from tailrace.gateway.wire import Code, Malformed, Request

NODE = 1
_NODES = [NODE]
_TOPIC, _GROUP = 2, 0  # a type of resource, and one of coordinator
_CONFIGS = {"cleanup.policy": "delete", "retention.ms": "-1", "message.timestamp.type": "LogAppendTime"}
_FROM_DEFAULTS = 5


@dataclass(frozen=True, slots=True)
class Caller:
    viewer: Viewer
    host: str
    address: Address  # at which it is told to find us


class Broker:
    def __init__(self, catalog: Catalog, follower: Follower) -> None:
        self._catalog, self._follower = catalog, follower

    async def metadata(self, request: Request, caller: Caller) -> Any:
        topics, sees = self._catalog.topics, caller.viewer.sees
        asked = request.body.topics
        if asked is None or not (asked or request.version):
            await self._follower.fresh()
            names, missing = sorted(filter(sees, list(topics))), Code.NONE
        else:
            names = list(dict.fromkeys(topic.name for topic in asked))
            # Some readers give up for good on a topic that is said not to exist, so we must be sure.
            sure = all(name in topics for name in names if sees(name)) or await self._follower.fresh()
            missing = Code.UNKNOWN_TOPIC_OR_PARTITION if sure else Code.LEADER_NOT_AVAILABLE
        counts = {name: len(topics.get(name, ())) for name in names if sees(name)}

        def described(name: str) -> Any:
            code = (
                Code.NONE
                if counts.get(name)
                else missing
                if name in counts
                else Code.TOPIC_AUTHORIZATION_FAILED
            )
            topic = MetadataResponse.MetadataResponseTopic
            partitions = [
                topic.MetadataResponsePartition(
                    partition_index=index, leader_id=NODE, replica_nodes=_NODES, isr_nodes=_NODES
                )
                for index in range(counts.get(name, 0))
            ]
            return topic(error_code=code, name=name, partitions=partitions)

        host, port = caller.address.host, caller.address.port
        return MetadataResponse(
            brokers=[MetadataResponse.MetadataResponseBroker(node_id=NODE, host=host, port=port)],
            cluster_id=self._catalog.journal.id,
            controller_id=NODE,
            topics=await asyncio.to_thread(list, map(described, names)),
        )

    async def find_coordinator(self, request: Request, caller: Caller) -> Any:
        if request.body.key_type != _GROUP:
            code = Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
            return FindCoordinatorResponse(error_code=code, error_message="Tailrace is read-only", node_id=-1)
        host, port = caller.address.host, caller.address.port
        return FindCoordinatorResponse(error_message=None, node_id=NODE, host=host, port=port)

    async def describe_configs(self, request: Request, caller: Caller) -> Any:
        result = DescribeConfigsResponse.DescribeConfigsResult

        def described(resource: Any) -> Any:
            name, code, keys = resource.resource_name, Code.NONE, resource.configuration_keys
            if resource.resource_type == _TOPIC and not caller.viewer.sees(name):
                code = Code.TOPIC_AUTHORIZATION_FAILED
            elif resource.resource_type == _TOPIC and name not in self._catalog.topics:
                code = Code.UNKNOWN_TOPIC_OR_PARTITION
            configs = [
                result.DescribeConfigsResourceResult(
                    name=key, value=value, read_only=True, is_default=True, config_source=_FROM_DEFAULTS
                )
                for key, value in _CONFIGS.items()
                if resource.resource_type == _TOPIC and not code and (not keys or key in keys)
            ]
            return result(
                error_code=code,
                error_message=None,
                resource_type=resource.resource_type,
                resource_name=name,
                configs=configs,
            )

        return DescribeConfigsResponse(
            results=await asyncio.to_thread(list, map(described, request.body.resources))
        )

    async def produce(self, request: Request, caller: Caller) -> Any:
        if not request.body.acks:
            raise Malformed("it is a write, and the gateway is read-only")
        topic = ProduceResponse.TopicProduceResponse

        def refused(partition: Any) -> Any:
            return topic.PartitionProduceResponse(
                index=partition.index,
                error_code=Code.TOPIC_AUTHORIZATION_FAILED,
                base_offset=-1,
                error_message="Tailrace is read-only",
            )

        return ProduceResponse(
            responses=[
                topic(name=each.name, partition_responses=list(map(refused, each.partition_data)))
                for each in request.body.topic_data
            ]
        )
