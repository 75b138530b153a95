"""A transactional upstream that aborts some of its transactions and sends the odd bad message."""

import random
import threading
import time
from functools import partial

from confluent_kafka import KafkaException

ABORTED_ID = "aborted"
AGE_MS = 3_600_000
_BURST, _TRICKLE = 2000, 40


class Feeder(threading.Thread):
    """Sends bursts until `quota` is committed, then a trickle, so that no fault finds us idle."""

    def __init__(self, kafka, topic, partitions, seed):
        super().__init__(daemon=True)
        self.partitions, self.quota = partitions, 0
        self.committed = self.aborted = 0
        self._kafka, self._topic, self._random = kafka, topic, random.Random(seed)
        self._finishing = threading.Event()

    def finish(self):
        self._finishing.set()
        self.join()

    def run(self):
        producer = None
        while not self._finishing.wait(0.08) or self.committed < self.quota or producer is None:
            try:
                if producer is None:
                    producer = self._kafka.producer(
                        transactional_id="upstream", topic_metadata_refresh_interval_ms=1000
                    )
                    producer.init_transactions(30)
                self._send_transaction(producer)
            except KafkaException:
                producer = None  # The audit reads from the topic what was really committed.

    def _send_transaction(self, producer):
        count = _BURST if self.committed < self.quota else _TRICKLE
        will_abort = self._random.random() < 0.1
        send = partial(producer.produce, self._topic, timestamp=int(time.time() * 1000) - AGE_MS)
        producer.begin_transaction()
        for index in range(count):
            identifier = ABORTED_ID if will_abort else self.committed + index
            value = f'{{"id": "{identifier}", "margin": {self._random.gauss(-1, 2)}}}'
            is_bad = not will_abort and self._random.random() < 0.001
            send(value[is_bad:], partition=index % self.partitions)
        if will_abort:
            producer.flush(30)
            producer.abort_transaction(30)
            self.aborted += count
        else:
            producer.commit_transaction(30)
            self.committed += count
