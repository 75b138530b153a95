import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.support.cli import COMMAND
from tests.support.daemon import Endpoint
from tests.support.samples import ROOT
from tests.support.waiting import eventually, free_port


def assert_is_the_summary(output):
    rows = {line.split()[0]: line for line in output.splitlines() if line.startswith("0.")}
    for target, false, true in (("0.1", 397, 663), ("0.01", 27, 301), ("0.001", 2, 115)):
        assert all(f"({count})" in rows[target] for count in (false + true, false, true))
    assert "raised 0 events" in output and "Drift incident started (high)" in output
    assert "segment=negated" in output
    assert 40 <= int(re.search(r"(\d+) labels", output)[1]) <= 100
    outcomes = re.findall(r"^(?:the old one|recalibrated).*?([\d.]+) +([\d.]+)$", output, re.M)
    (fprs, recalls) = np.array(outcomes, float).T
    assert fprs == pytest.approx([0.007, 0.175, 0.01, 0.008], rel=0.25)
    assert recalls == pytest.approx([0.3, 0.3, 0.04, 0.3], rel=0.25)
    assert len(output.splitlines()) <= 50


@pytest.mark.slow
def test_it_serves_until_interrupted():
    endpoint = Endpoint(free_port())
    command = [*COMMAND, "demo", f"--port={endpoint.port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            eventually(lambda: endpoint.metric("scored_total") == 5000)
            assert endpoint.metric("alarms_total", truth="negative", target_fpr="0.01") == 27
            assert endpoint.get("/-/ready")[0] == 200
            second = subprocess.run(command, capture_output=True, text=True)
            assert second.returncode == 2 and "cannot serve HTTP" in second.stderr
        finally:
            demo.terminate()
        assert_is_the_summary(demo.stdout.read())
    assert demo.returncode == 0


@pytest.mark.slow
def test_it_runs_from_the_wheel_alone(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    program = "import monitor.cli.app as app; print(app.__file__); app.main()"
    command = [sys.executable, "-c", program, "demo", "--exit", "--port=0"]

    output = subprocess.check_output(command, cwd=tmp_path, text=True)

    assert output.startswith(str(tmp_path))
    assert_is_the_summary(output)


@pytest.mark.external
def test_the_same_demo_through_kafka():
    command = [sys.executable, ROOT / "scripts/demo_kafka.py", "--exit", "--port=0"]
    output = subprocess.check_output(command, text=True)
    assert_is_the_summary(output)
    assert '"origin":"probe-margins:0:' in output


def test_importing_the_library_loads_no_kafka_http_or_plotting():
    program = "from monitor import *; import sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"aiokafka", "aiohttp", "prometheus_client", "matplotlib", "jinja2"}
