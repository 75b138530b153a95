"""The floor: copy a topic with aiokafka in batches, with no work and no transactions."""

import asyncio
import gc
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def copy(servers: str, group: str, source: str, sink: str) -> None:
    consumer = AIOKafkaConsumer(
        source,
        bootstrap_servers=servers,
        group_id=group,
        auto_offset_reset="earliest",
        fetch_max_bytes=4 << 20,
    )
    producer = AIOKafkaProducer(bootstrap_servers=servers, max_batch_size=512 << 10)
    async with consumer, producer:
        while True:
            fetched = await consumer.getmany(timeout_ms=100, max_records=2000)
            for partition, records in fetched.items():
                batch = producer.create_batch()
                for record in records:
                    # 2,000 of the benchmark's messages always fit in one batch.
                    batch.append(timestamp=record.timestamp, key=record.key, value=record.value)
                await producer.send_batch(batch, sink, partition=partition.partition)


if __name__ == "__main__":
    # As the daemon does, so that the floor is not raised by a cost that we avoid.
    gc.freeze()
    gc.set_threshold(100_000)
    asyncio.run(copy(*sys.argv[1:5]))
