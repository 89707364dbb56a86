"""The demo's detector finds what the picture has."""

import lowerdeck
import numpy as np
import pytest
from legalizing import ENGINES, compile_on
from lowerdeck.tools.demo import shape_detector as demo


@pytest.mark.parametrize("engine", ENGINES)
def test_it_finds_the_drawn_shapes_at_any_size(engine):
    model = compile_on(engine, demo.build_model())
    for seed, (height, width, count) in enumerate([(129, 195, 4), (64, 64, 1), (40, 50, 0)]):
        picture = demo.draw_picture(seed, height, width)
        outputs = model.run({"image": picture.image})
        assert len(outputs[0]) == count
        assert demo.describe(picture, outputs).endswith(
            f"{count} of the {count} shapes drawn, and 0 that are not there"
        )


def test_it_uses_unbind_auto_padded_pools_and_nms():
    text = str(lowerdeck.import_model(demo.build_model()))
    assert "nn.unbind" in text and "nn.nms" in text
    assert any("nn.pool" in line and "same_upper" in line for line in text.splitlines())


def test_the_report_and_the_picture_show_the_detections(tmp_path):
    picture = demo.Picture(np.zeros((64, 80, 3), np.uint8), [demo.Shape("circle", 20, 30, 30)])
    outputs = [np.array([[20.0, 30, 30, 30]]), np.array([0.9]), np.array([1])]  # a square
    assert demo.describe(picture, outputs).endswith("0 of the 1 shapes drawn, and 1 that are not there")
    demo.save_picture(tmp_path / "found.png", picture, outputs)
    pixels = np.asarray(pytest.importorskip("PIL.Image").open(tmp_path / "found.png"))
    assert pixels.shape == (128, 160, 3) and not pixels[60, 40].any()
    assert tuple(pixels[60, 40 + 33]) == demo.BOX_COLOURS["square"]
