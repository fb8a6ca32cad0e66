"""Real data for discrete choice, and for several labels a row."""

import gzip

import pandas as pd

from tests.real_data import folder


def swissmetro():
    """Return commuters' and business travellers' choices, with a row for each available mode."""
    wide = pd.read_csv(folder() / "choice" / "swissmetro.dat.gz", sep="\t")
    wide = wide[wide.PURPOSE.isin([1, 3]) & (wide.CHOICE != 0)]
    parts = []
    for number, (mode, key) in enumerate(
        {"train": "TRAIN", "metro": "SM", "car": "CAR"}.items(), 1
    ):
        is_paid = (wide.GA == 0) | (mode == "car")  # a season ticket covers the others
        columns = {"case": wide.index, "person": wide.ID, "mode": mode}
        columns |= {"time": wide[f"{key}_TT"] / 100, "cost": wide[f"{key}_CO"] * is_paid / 100}
        parts.append(
            pd.DataFrame(columns | {"chosen": number == wide.CHOICE})[wide[f"{key}_AV"] == 1]
        )
    return pd.concat(parts, ignore_index=True)


def reuters(part):
    """Return the stories, and a list of topics for each."""
    with gzip.open(folder() / "reuters" / f"{part}.tsv.gz", "rt", encoding="utf-8") as file:
        rows = [line.rstrip("\n").split("\t", 1) for line in file]
    return [text for _, text in rows], [topics.split(",") for topics, _ in rows]
