import json
import shlex
import shutil
import signal

from support.bars import write_bars
from support.cluster import until
from support.images import write_classes, write_files

QUICK = ["--epochs", "1"]
ENDLESS = ["digits", "--epochs", "10000"]


def test_a_folder_is_sent_once_and_never_taken_for_its_namesake(mixcore, service, pets, tmp_path):
    (pets / "cat/[red]\x1b[2J.png").write_text("broken")
    done = mixcore("train", pets, *QUICK, "--mix-method", "mixup", "-o", "first.safetensors")
    assert r"1 unreadable file left out: cat/[red]\x1b[2J.png" in done.stderr
    assert "with mixup" in done.stdout and "Validation accuracy" in done.stdout
    first = service.client.dataset("pets")

    again = mixcore.json("train", pets, *QUICK)
    assert again["spec"]["dataset_id"] == first.id
    assert (tmp_path / again["saved_as"]).stat().st_size > 1000

    namesake = write_classes(tmp_path / "other/pets", {"eel": 9, "fox": 9})
    other = mixcore.json("train", namesake, *QUICK, "--detach")["spec"]["dataset"]
    assert service.client.dataset(other).classes == ["eel", "fox"]
    assert service.client.dataset("pets").id == first.id

    shutil.copy2(pets / "dog/0.png", pets / "cat/0.png")
    assert "with different labels" in mixcore("train", pets, *QUICK, "--detach").stderr
    assert service.client.dataset("pets").id != first.id
    assert other in mixcore("datasets").stdout
    assert ["dog", "20"] in map(str.split, mixcore("datasets", "pets").stdout.splitlines())


def test_the_label_file_that_is_named_is_used(mixcore, service, tmp_path):
    folder = write_classes(tmp_path / "shelf", {"images": 12})
    for name, labels in {"mine.csv": "ab", "labels.csv": "xy"}.items():
        rows = [f"images/{row}.png,{labels[row % 2]},{row % 3}" for row in range(12)]
        (folder / name).write_text("\n".join(["file,kind,other", *rows]))
    mixcore("train", folder / "mine.csv", "--columns.label", "kind", *QUICK, "--detach")
    assert service.client.dataset("shelf").classes == ["a", "b"]

    write_files(folder, {f"images/{row}.txt": "0 .5 .5 .5 .5" for row in range(12)})
    write_files(folder, {"meta/old.csv": "0.png,犬\n1.png,猫".encode("shift_jis")})
    done = mixcore("train", folder / "meta/old.csv", *QUICK, "--detach", status=1)
    assert "with --label-file meta/old.csv" in done.stderr
    flags = ["--label-file", "meta/old.csv", "--encoding", "shift_jis"]
    job = mixcore.json("train", folder, *flags, *QUICK, "--detach")
    assert service.client.dataset(job["spec"]["dataset"]).classes == ["犬", "猫"]


def test_a_table_of_pixels_is_sent_alone(mixcore, service, tmp_path):
    rows = [",".join(map(str, [n % 2, *range(n, n + 16)])) for n in range(20)]
    header = ",".join(["label", *(f"pixel{n}" for n in range(16))])
    write_files(tmp_path, {"strokes.csv": "\n".join([header, *rows])})
    assert "Sending" not in mixcore("train", "strokes.csv", *QUICK, "--detach").stderr
    assert service.client.dataset("strokes").splits == {"train": 20}


def test_no_file_is_replaced(mixcore, service, tmp_path):
    id = service.client.wait(service.client.submit(dataset="digits", epochs=1).id).id
    (mine := tmp_path / f"digits-{id[:8]}.safetensors").write_text("mine")
    assert mixcore("download", id[:7]).stdout == f"{mine.stem}-2.safetensors\n"
    assert "exists" in mixcore("train", "digits", "-o", mine, status=2).stderr
    assert "model.safetensors" in mixcore("download", id, "nothing.txt", status=2).stderr
    assert mine.read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


def test_a_slash_makes_the_output_a_folder(mixcore, service, tmp_path):
    id = service.client.wait(service.client.submit(dataset="digits", epochs=1).id).id
    assert mixcore("download", id, "-o", "new/").stdout == f"new/digits-{id[:8]}.safetensors\n"
    assert service.client.download(id, f"{tmp_path}/other/") == tmp_path / "other/model.safetensors"


def test_init_from_takes_the_start_of_an_id(mixcore, service):
    id = service.client.wait(service.client.submit(dataset="digits", epochs=1).id).id
    asked = ["digits", *QUICK, "--init-from", id[:6], "--detach"]
    assert mixcore.json("train", *asked)["spec"]["init_from"] == id
    study = mixcore.json("study", *asked, "--seeds", "1", "--arm", "mixup", "--test-fraction", "0")
    service.client.cancel_study(study["id"])
    assert study["spec"]["base"]["init_from"] == id
    assert "is a job" in mixcore("studies", id[:6], status=2).stderr


def test_a_job_outlives_ctrl_c_and_is_controlled_by_the_start_of_its_id(mixcore, service):
    train = mixcore.start("train", *ENDLESS, "--name", "[bold]a\x1b]0;b\nc")
    id = train.stderr.readline().split()[1]
    service.reach(id, 1)
    train.send_signal(signal.SIGINT)
    assert f"mixcore watch {id}" in train.communicate()[1] and train.returncode == 130

    logs = mixcore.start("logs", "-f", id[:8])
    assert "attempt 1" in logs.stdout.readline()
    assert mixcore.json("pause", id[:8])["state"] == "paused"
    assert r"[bold]a\x1b]0;b c" in mixcore("jobs", "--state", "paused").stdout
    assert f"mixcore resume {id}" in mixcore("watch", id, status=4).stderr
    mixcore("resume", id[:8])
    until(lambda: "attempt 2" in logs.stdout.readline(), "the second attempt")
    assert mixcore("cancel", id[:8]).stdout == f"Job {id}: cancelled.\n"
    assert logs.wait(30) == 0
    assert "it is cancelled" in mixcore("pause", id, status=1).stderr


def test_exit_codes_tell_what_went_wrong(mixcore, service, pets):
    failed = mixcore("train", "digits", *QUICK, "--lr", "1e30", "--json", status=1)
    assert json.loads(failed.stdout)["state"] == "failed" and "mixcore logs" in failed.stderr
    assert "Did you mean 'digits'" in mixcore("train", "digts", status=2).stderr
    assert "'resnet18'" in mixcore("train", pets, "--model", "resnett18", status=2).stderr
    mixcore("logs", "zz", status=2)
    assert "token" in mixcore("jobs", status=3, MIXCORE_TOKEN="wrong").stderr
    on_a_worker = {"MIXCORE_TOKEN": "", "MIXCORE_WORKER_TOKEN": "its own"}
    assert mixcore.json("doctor", **on_a_worker)[0]["status"] == "ok"


def test_a_study_ends_in_a_table_a_report_and_a_command(mixcore, tmp_path):
    folder = write_classes(tmp_path / "bands", {"top": 20, "low": 20})
    done = mixcore("study", folder, *QUICK, "--seeds", "2", "--arm", "mixup,alpha=1")
    assert "About 4 validation samples" in done.stderr
    out = done.stdout
    header, baseline, arm = out.splitlines()[:3]
    assert "VERDICT" in header and baseline.endswith("baseline") and "mixup" in arm
    [report] = tmp_path.glob("bands-*.html")
    assert "<svg" in report.read_text()
    assert mixcore.json(*shlex.split(out.splitlines()[-1])[1:])["state"] == "succeeded"
    assert mixcore.json("studies")[0]["id"].startswith(report.stem[-8:])
    again = mixcore("studies", report.stem[-8:]).stdout.splitlines()
    assert again[0].endswith("succeeded.") and again[2:5] == [header, baseline, arm]


def test_a_job_that_never_mixes_says_so(mixcore):
    assert "with no mixing" in mixcore("train", "digits", *QUICK, "--mix-off-epochs", "1").stdout


def test_the_dashboards_link(mixcore, service):
    assert mixcore("dashboard").stdout.startswith(service.url)


def test_numbers_are_studied_trained_on_and_predicted(mixcore, tmp_path):
    bars = write_bars(tmp_path / "bars", 100)
    study = mixcore("study", bars, "--epochs", "2", "--seeds", "2", "--arm", "mixup").stdout
    assert "R²" in study and "validation R²" in next(tmp_path.glob("*.html")).read_text()
    job = mixcore.json("train", bars, "--epochs", "2")
    assert f"R² {job['result']['val_r2']:.4g}" in mixcore("jobs", job["id"]).stdout
    header, *rows = mixcore("predict", bars, "--job", job["id"]).stdout.splitlines()
    assert (header, len(rows)) == ("file,value,error", 100)
    assert all(40_000 < float(row.split(",")[1]) < 80_000 for row in rows)
