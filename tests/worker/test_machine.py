from mixcore.errors import MixcoreError
from mixcore.runtime.settings import Settings
from mixcore_worker.machine import Gpu, Machine, network_interface

GPUS = [Gpu(0, "A100", "uuid-0"), Gpu(1, "A100", "uuid-1")]


def test_two_workers_never_take_the_same_gpu(tmp_path):
    settings = Settings(home=tmp_path)
    first, second, third = (Machine(settings, gpus, []) for gpus in (GPUS[:1], GPUS, GPUS))
    assert (first.devices, second.devices, third.devices) == (["cuda:0"], ["cuda:1"], [])
    assert "CUDA_VISIBLE_DEVICES" in third.info.note
    del first
    third.take_free_gpus()
    assert (third.devices, third.info.devices, third.info.note) == (["cuda:0"], ["A100"], None)


def test_a_worker_without_gpus_offers_cpu_ranks_and_says_how_to_turn_them_on(tmp_path):
    info = Machine(Settings(home=tmp_path), [], []).info
    assert info.kind == "cpu"
    assert len(info.devices) >= 2
    assert "-f docker-compose.gpu.yml" in info.note


def test_cpu_devices_leaves_the_gpus_alone(tmp_path):
    machine = Machine(Settings(home=tmp_path, cpu_devices=3), GPUS, [])
    assert machine.devices == ["cpu"] * 3
    assert len(Machine(Settings(home=tmp_path), GPUS, []).devices) == 2


def test_ranks_leave_loopback_only_to_span_workers(tmp_path):
    settings = Settings(home=tmp_path, interface="eth7")
    assert network_interface(settings, spans_workers=False).startswith("lo")
    assert network_interface(settings, spans_workers=True) == "eth7"


def test_a_spanning_job_never_takes_loopback_even_beside_the_api(tmp_path):
    try:
        assert network_interface(Settings(home=tmp_path), spans_workers=True) != "lo"
    except MixcoreError as error:
        assert "no network interface but loopback" in str(error)
