"""A group that grows to two members and shrinks again, while records keep coming."""

from collections import defaultdict

from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, TopicPartition

from .brokers import Broker
from .clients import Client
from .processes import Background, background, expect, wait_until

PARTITIONS = 6
KEYS = 100
RECORDS_PER_WAVE = 1000


class Group:
    """A group and the topic of the same name that it reads, seen from outside."""

    def __init__(self, broker: Broker, name: str, producer: Client) -> None:
        self.broker = broker
        self.name = name
        self.producer = producer
        self.admin = broker.admin()
        self.sent = 0
        self.members: list[Background] = []
        broker.create_topic(name, PARTITIONS)
        wait_until("the group's coordinator", self.commit_start)

    def commit_start(self) -> bool:
        """Most clients start at the end by default. Committed offsets make them start at 0 without a setting."""
        partitions = [TopicPartition(self.name, index, 0) for index in range(PARTITIONS)]
        replies = self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(self.name, partitions)])
        reply = replies[self.name]
        return not reply.exception() and not any(partition.error for partition in reply.result().topic_partitions)

    def send_wave(self) -> set[int]:
        numbers = range(self.sent, self.sent + RECORDS_PER_WAVE)
        self.producer.produce(self.broker.address, self.name, [(f"key{n % KEYS}", str(n)) for n in numbers])
        self.sent = numbers.stop
        return set(numbers)

    def wait_for_all_records(self) -> None:
        sent = set(range(self.sent))
        wait_until(f"{self.sent} records", lambda: {n for member in self.members for n in seen(member)} == sent)

    def wait_until_shared_by(self, members: list[Background]) -> None:
        def is_shared() -> bool:
            for member in members:
                member.expect_running()
            group = self.admin.describe_consumer_groups([self.name])[self.name].result()
            shares = [[each.partition for each in member.assignment.topic_partitions] for member in group.members]
            return (
                group.state == ConsumerGroupState.STABLE
                and len(shares) == len(members)
                and all(shares)
                and sorted(index for share in shares for index in share) == list(range(PARTITIONS))
            )

        wait_until(f"{len(members)} members to share the partitions", is_shared)

    def committed(self) -> int:
        reply = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.name)])[self.name].result()
        return sum(partition.offset for partition in reply.topic_partitions)


def seen(member: Background) -> list[int]:
    return [int(line) for line in member.lines()]


def expect_order_by_key(member: Background) -> None:
    """Records may come again after a rebalance, but a key's records first come in the order sent."""
    by_key = defaultdict(list)
    for number in dict.fromkeys(seen(member)):
        by_key[number % KEYS].append(number)
    expect(all(numbers == sorted(numbers) for numbers in by_key.values()), f"{member.stdout} is out of order")


def rebalance(broker: Broker, stays: Client, visits: Client) -> str:
    name = f"group-{stays.name}-{visits.name}"
    group = Group(broker, name, producer=stays)

    with background(stays.consumer(broker.address, name, name), broker.home / f"{name}-first") as first:
        group.members.append(first)
        group.send_wave()
        group.wait_until_shared_by([first])
        group.wait_for_all_records()

        with background(visits.consumer(broker.address, name, name), broker.home / f"{name}-second") as second:
            group.members.append(second)
            group.send_wave()
            group.wait_until_shared_by([first, second])
            wave = group.send_wave()
            group.wait_for_all_records()
            shares = [wave.intersection(seen(member)) for member in group.members]
            expect(all(shares) and not shares[0] & shares[1], "the two members did not split the records")
            second.stop()

        group.send_wave()
        group.wait_until_shared_by([first])
        group.wait_for_all_records()
        wait_until("the group to commit every record", lambda: group.committed() == group.sent)
        first.stop()

    for member in group.members:
        expect_order_by_key(member)
    return f"{group.sent} records, {sum(len(seen(member)) for member in group.members) - group.sent} delivered again"
