import random

import pytest

from mixcore_api.cluster.placement import (
    MAX_OVERTAKES,
    DeviceRequest,
    Node,
    capacity,
    place,
    quickest,
)


def node(id, free, kind="cpu", devices=None):
    return Node(id, kind, devices or free, list(range(free)))


def job(id, devices):
    return DeviceRequest(id, devices)


def sizes(request, *nodes):
    return {id: len(devices) for id, devices in place([request], nodes).starts["j"].items()}


def test_the_tightest_single_worker_wins():
    assert sizes(job("j", 2), node("a", 8), node("b", 3), node("c", 1), node("d", 1)) == {"b": 2}


def test_a_job_spans_as_few_workers_as_it_can():
    nodes = node("a", 1), node("b", 4), node("c", 3), node("d", 2)
    assert sizes(job("j", 6), *nodes) == {"b": 4, "d": 2}


def test_gpus_go_before_cpus():
    nodes = node("c", 2), node("g", 1, "cuda"), node("h", 1, "cuda")
    assert sizes(job("j", 2), *nodes) == {"g": 1, "h": 1}


def test_cpus_get_only_what_the_gpus_could_never_hold():
    busy = Node("g", "cuda", 1, [])
    plan = place([DeviceRequest("one", 1, MAX_OVERTAKES), job("two", 2)], [node("c", 4), busy])
    assert (plan.starts, plan.overtakes) == ({"two": {"c": [0, 1]}}, {})


def test_a_job_that_nothing_can_hold_blocks_nobody():
    plan = place([DeviceRequest("huge", 3, MAX_OVERTAKES), job("j", 1)], [node("a", 2)])
    assert (list(plan.starts), plan.overtakes) == (["j"], {})


def test_a_job_waits_for_one_machine_rather_than_span_two():
    assert not place([job("j", 4)], [node("a", 3, devices=4), node("b", 2)]).starts


def test_cards_of_two_models_never_share_a_job():
    old, new = Node("a", "cuda", 2, [0, 1], "T4"), Node("a", "cuda", 2, [2, 3], "L4")
    assert not place([job("j", 3)], [old, new]).starts
    assert sizes(job("j", 3), old, new, Node("b", "cuda", 1, [0], "L4")) == {"a": 2, "b": 1}
    both = place([job("j", 2), job("k", 2)], [old, new]).starts
    assert both == {"j": {"a": [0, 1]}, "k": {"a": [2, 3]}}


@pytest.mark.parametrize(("estimates", "gpus"), [([], 1), ([3, 4], 1), ([8, 5, 4, 3, 2, 1], 4)])
def test_auto_takes_what_is_quickest_on_one_machine_whatever_is_free(estimates, gpus):
    assert (
        quickest(estimates, [node("g", 0, "cuda", 4), node("h", 2, "cuda"), node("c", 8)]) == gpus
    )


def test_random_plans_keep_every_rule():
    for seed in range(2000):
        draw = random.Random(seed)
        nodes, kind = {}, draw.choice(["cpu", "cuda"])
        for id in "abcd"[: draw.randint(0, 4)]:
            devices = draw.randint(1, 6)
            free = draw.sample(range(devices), draw.randint(0, devices))
            nodes[id] = Node(id, kind, devices, free)
        counts = [draw.choice([1, 1, 2, 3, 5, 9]) for _ in range(draw.randint(0, 10))]
        queue = [DeviceRequest(str(i), n, draw.choice([0, 0, 2, 3])) for i, n in enumerate(counts)]
        plan = place(queue, list(nodes.values()))

        free = {id: set(node.free) for id, node in nodes.items()}
        blocked, largest = False, max((node.devices for node in nodes.values()), default=0)
        for position, request in enumerate(queue):
            if shares := plan.starts.get(request.id):
                assert sum(map(len, shares.values())) == request.devices, seed
                assert len(shares) == 1 or largest < request.devices, seed
                for id, devices in shares.items():
                    assert len(free[id] & set(devices)) == len(devices) > 0, seed
                    free[id] -= set(devices)
            elif request.devices <= capacity(list(nodes.values())):
                passed = sum(later.id in plan.starts for later in queue[position + 1 :])
                assert plan.overtakes[request.id] == passed, seed
                assert request.overtaken + passed <= MAX_OVERTAKES, seed
                room = (max if request.devices <= largest else sum)(map(len, free.values()))
                assert blocked or room < request.devices, seed
                blocked |= request.overtaken + passed == MAX_OVERTAKES
