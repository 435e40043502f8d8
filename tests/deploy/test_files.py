"""The very commands in deploy/, as ordinary processes with their paths and ports mapped."""

import configparser
import os
import re
import runpy
import shlex
import shutil
import subprocess

import pytest
import yaml

from tests.support import BIN, ROOT, free_address, saved

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
ENV = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


def mapped(text, places):
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(rf"(?<![\w/.-])({pattern})", lambda match: str(places[match[0]]), text)


def finish(command, folder):
    done = subprocess.run(command, cwd=folder, env=ENV, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Tables, and the keys that the Compose file's first service makes."""
    folder = tmp_path_factory.mktemp("deploy")
    runpy.run_path(str(DEPLOY / "synthetic_tables.py"))["write_tables"](folder / "tables")
    shutil.copy(DEPLOY / "compose/make-keys.sh", folder)
    services = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
    finish([*services["keys"]["command"][:-1], str(os.getuid())], folder)
    return folder


def test_compose(shared, spawn, tmp_path):
    services = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
    north, hub = free_address(), free_address()
    ports = {"0.0.0.0:50051": north, "north:50051": north, "0.0.0.0:50050": hub, "hub:50050": hub}
    (tmp_path / "study.toml").write_text(mapped((DEPLOY / "compose/study.toml").read_text(), ports))
    (tmp_path / "keys").symlink_to(shared / "hub")

    def command(name):
        places = dict(ports)
        for source, target, *_ in (volume.split(":") for volume in services[name]["volumes"]):
            is_shared = source.startswith("./tables") or source.endswith("-keys")
            places[target] = (shared if is_shared else tmp_path) / source.removesuffix("-keys")
        return shlex.split(mapped(services[name]["command"], places))

    for site in ("north", "south", "west"):
        spawn(command(site))
    finish(command("hub"), tmp_path)
    (run,) = tmp_path.glob("runs/*")
    assert [site["share"] for site in saved(run)["sites"]] == ["rows", "summaries", "counts"]


def test_kubernetes(shared, spawn, tmp_path):
    files = (path.read_text() for path in (DEPLOY / "kubernetes").glob("*.yaml"))
    objects = {found["kind"]: found for text in files for found in yaml.safe_load_all(text)}
    address = free_address()

    def command(kind, keys):
        job = objects[kind]["spec"].get("jobTemplate", objects[kind])
        (container,) = job["spec"]["template"]["spec"]["containers"]
        places = {
            mount["mountPath"]: tmp_path / mount["name"] for mount in container["volumeMounts"]
        }
        places |= {"/tables": shared / "tables", "/keys": shared / keys}
        places |= {"0.0.0.0:50051": address, "north:50051": address}
        (tmp_path / "study").mkdir(exist_ok=True)
        study = mapped(objects["ConfigMap"]["data"]["study.toml"], places)
        (tmp_path / "study/study.toml").write_text(study)
        return [mapped(word, places) for word in container["command"]]

    spawn(command("StatefulSet", "north"))
    finish(command("Job", "hub"), tmp_path)
    assert saved(tmp_path / "runs/first")["samples"]["released"] == 0
    assert "already finished" in finish(command("Job", "hub"), tmp_path)
    assert "No alarm" in finish(command("CronJob", "hub"), tmp_path)

    timer, unit = (DEPLOY / f"systemd/collab-monitor.{kind}" for kind in ("timer", "service"))
    assert "OnCalendar" in timer.read_text()
    line = re.search(r"ExecStart=(.*)", unit.read_text().replace("\\\n", ""))[1]
    places = {
        "/opt/collab-pac/bin": BIN,
        "/var/lib/collab-pac/in-use": tmp_path / "runs/first",
        "/etc/collab-pac": tmp_path / "study",
    }
    assert "No alarm" in finish(shlex.split(mapped(line, places)), tmp_path)


def test_systemd(shared, spawn, tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string((DEPLOY / "systemd/collab-node.service").read_text().replace("\\\n", ""))
    line = unit["Service"]["ExecStart"]
    assert "/srv/collab-node" in unit["Unit"]["RequiresMountsFor"].split()
    for name, value in re.findall(r"^(\w+)=(.*)", (DEPLOY / "systemd/node.env").read_text(), re.M):
        line = line.replace(f"${{{name}}}", value).replace(f"${name}", value)
    places = {
        "/opt/collab-pac/bin": BIN,
        "/srv/collab-node/table.csv": shared / "tables/north.csv",
        "/etc/collab-node/keys": shared / "north",
        f"/var/lib/{unit['Service']['StateDirectory']}": tmp_path / "state",
        "0.0.0.0:50051": "127.0.0.1:0",
    }
    node = spawn(shlex.split(mapped(line, places)))
    assert node.stdout.readline().startswith("north is listening")
    node.terminate()
    assert node.wait(20) == 0
