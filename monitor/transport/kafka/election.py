"""A consumer group in which one member reads everything and the others stand by."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)


class OldestTakesAll:
    """An aiokafka assignor. A member that joins, or comes back, does not unseat the one at work.

    Members compare their own clocks. A wrong clock can cause a handover, never two readers.
    """

    name = "oldest-takes-all"

    def __init__(self) -> None:
        self._since = time.time_ns().to_bytes(8, "big")

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), self._since)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        oldest = min(members, key=lambda member: (members[member].user_data, member))
        everything = [
            (topic, sorted(cluster.partitions_for_topic(topic) or ()))
            for topic in members[oldest].subscription
        ]
        return {
            member: ConsumerProtocolMemberAssignment(0, everything if member == oldest else [], b"")
            for member in members
        }

    def on_assignment(self, assignment: Any) -> None:
        """Required of an assignor; the rebalance listener does the work."""
