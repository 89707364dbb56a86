"""The page of `lowerdeck inspect --html`, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
import small_models as models
from commands import succeeding

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
HOSTILE = """</script><!--<img src=x onerror="document.title='run'">'"""
VISIT = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const texts = selector => all(selector).map(item => item.textContent);
const click = (selector, text) => all(selector).find(item => item.textContent.includes(text)).click();
const seen = { title: document.title, names: texts("#graph .name"), edges: document.querySelectorAll("path").length };
click("#graph .row", "squash");
for (const name of texts("#tabs button")) {
  click("#tabs button", name);
  seen[name] = texts("#listing .chosen");
}
click("#tabs button", "import");
click("#listing .row", "nn.softmax");
seen.chosen = texts("#graph .chosen .name");
seen.images = document.images.length;
document.body.replaceChildren(Object.assign(document.createElement("pre"), { textContent: JSON.stringify(seen) }));
</script>"""


def write_page(folder, *opt_flags):
    model = models.classifier()
    model.graph.node[0].name = HOSTILE[:40]
    model.producer_name = HOSTILE
    source = models.saved(model, folder / "m.onnx")
    if opt_flags:
        succeeding("lowerdeck-opt", source, *opt_flags, "-o", source := folder / "m.mlir")
    succeeding("lowerdeck", "inspect", source, "--html", folder / "page.html")
    return source, (folder / "page.html").read_text(encoding="utf-8")


def test_the_page_is_self_contained_and_names_cannot_end_its_data(tmp_path):
    _, page = write_page(tmp_path)
    assert re.findall(r"</?(?:script|img|link|!--)", page) == ["<script", "</script"] * 2
    assert re.findall(r"https?://[^\"]*", page) == ["http://www.w3.org/2000/svg"]


@pytest.mark.skipif(BROWSER is None and os.environ.get("CI") != "true", reason="it needs Chromium")
@pytest.mark.parametrize("opt_flags", [(), ("--until", "import")], ids=["onnx", "ir"])
def test_clicks_link_nodes_kernels_and_ir(tmp_path, opt_flags):
    source, page = write_page(tmp_path, *opt_flags)
    (tmp_path / "visit.html").write_text(page.replace("</body>", f"{VISIT}</body>"), encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --window-size=1400,2000" + " --no-sandbox" * (os.geteuid() == 0)
    command = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run([*command, (tmp_path / "visit.html").as_uri()], capture_output=True, text=True, timeout=300)
    seen = json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", dom.stdout)[1]))
    assert seen["title"] == str(source) and seen["images"] == 0
    assert seen["names"][:3] == ["image", HOSTILE[:40], "relu1"] and seen["edges"] == 11
    assert len(seen["import"]) == 1 and "nn.tanh" in seen["import"][0]
    assert len(seen["kernels"]) == 1 and "conv2" in seen["kernels"][0] and "squash" in seen["kernels"][0]
    assert any("loop.map" in line for line in seen["loops"]) and any("host." in line for line in seen["schedule"])
    assert seen["chosen"] == ["softmax"]
