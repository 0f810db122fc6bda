from leafcoop.studies.tables import Table, percent


def test_percent_gives_the_mean_and_the_sample_deviation():
    assert percent([0.5, 0.6, 0.7], spread=True) == "60.0 ± 10.0"
    assert percent([0.5], spread=True) == "50.0"
    assert percent([]) == "not run"


def test_a_name_cannot_break_a_row():
    text = Table("Farms", "Note.", ["Farm"], [["a|b\nc"]], preset="cpu").markdown()
    assert text == "## Farms\n\nPreset `cpu`. Note.\n\n| Farm |\n| --- |\n| a\\|b c |\n"
