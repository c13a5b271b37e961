from pathlib import Path

from tools.keras_layers import table


def test_the_table_of_layers_is_current():
    page = (Path(__file__).parents[4] / "docs" / "keras.md").read_text(encoding="utf-8")
    assert table() in page, "paste the output of `python -m tools.keras_layers`"
