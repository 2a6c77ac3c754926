def items(api, path):
    return api.http.get(path).json()["items"]


def test_health_needs_no_token_and_readiness_needs_a_worker(api):
    del api.http.headers["Authorization"]
    assert api.http.get("/healthz").status_code == 200
    assert api.http.get("/readyz").status_code == 503
    api.worker()
    assert api.http.get("/readyz").status_code == 200


def test_openapi_has_examples_and_the_token_but_not_the_workers_paths(api):
    document = api.http.get("/openapi.json", headers={"Authorization": ""}).json()
    submit = document["paths"]["/v1/jobs"]["post"]
    assert submit["security"] == [{"HTTPBearer": []}]
    for example in submit["requestBody"]["content"]["application/json"]["examples"].values():
        api.submit(**example["value"])
    assert not any(path.startswith("/internal") for path in document["paths"])


def test_workers_show_the_job_on_each_device(api, worker):
    id = api.submit()
    [listed] = items(api, "/v1/workers")
    assert [device["job"] for device in listed["devices"]] == [id, None]


def test_a_worker_that_has_left_is_not_listed_as_idle(api, worker):
    worker.info["leaving"] = True
    worker.beat()
    assert items(api, "/v1/workers") == []


def test_the_catalogue_outlives_its_worker(api):
    api.submit(model="anything")
    api.worker(models=[{"name": "fastnet"}, {"name": "resnet18", "weights": ["a1_in1k"]}])
    api.stop()
    api.start()
    assert items(api, "/v1/models?q=RES") == [{"name": "resnet18", "weights": ["a1_in1k"]}]
    api.submit(model="resnet18.a1_in1k", pretrained=True)
    api.submit(model="auto", pretrained=True)


def test_methods_show_their_usual_settings(api):
    assert {method["name"]: method["prob"] for method in items(api, "/v1/methods")}["cutmix"] == 0.5


def test_prometheus_sees_the_queue_devices_throughput_and_failures(api, worker):
    def scrape():
        lines = api.http.get("/metrics").text.splitlines()
        samples = (line.split() for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    failures = 'mixcore_jobs_finished_total{state="failed"}'
    before = scrape()[failures]
    worker.take(api.submit()).end("failed")
    worker.take(api.submit()).progress(1)
    api.submit(devices=2)
    now = scrape()
    assert (now["mixcore_queue_depth"], now["mixcore_samples_per_second"]) == (1, 50)
    assert now['mixcore_devices{kind="cpu",state="busy"}'] == now[failures] - before == 1
