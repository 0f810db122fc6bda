"""Findings with figures that can be checked by hand, and ways to read their page."""

import html
import re
from html.parser import HTMLParser

import numpy as np

from leafcoop.model.scores import score
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.privacy.statement import privacy_statement
from leafcoop.report.findings import FarmFindings, Findings
from leafcoop.report.page import render

CLASSES = ("blast", "healthy", "tungro")


def scored(confusion, classes=CLASSES, undiagnosed=0):
    """Every photograph has two files."""
    files = np.pad(np.array(confusion, float), [(0, 0), (0, 1)])
    files[0, -1] = undiagnosed
    counts = {
        "files": files,
        "photographs": files / 2,
        "squared_copies": files * 2,
        "confidence": np.array([np.trace(files) - 0.03 * files.sum()]),
        "right": np.array([np.trace(files)]),
        "unsure": np.array([0.125 * files.sum()]),
    }
    return score(counts, classes)


def two_farms(classes=CLASSES):
    north = FarmFindings(
        photos=200,
        photographs=100,
        photographs_also_elsewhere=7,
        classes=classes[:2],
        classes_gained=classes[2:],
        bytes_sent=1_500_000,
        alone=scored([[90, 10, 0], [10, 90, 0], [0, 0, 0]], classes),
        shared=scored([[80, 10, 10], [10, 90, 0], [0, 0, 0]], classes),
        personal=scored([[92, 8, 0], [8, 92, 0], [0, 0, 0]], classes),
        left_out=scored([[50, 30, 20], [30, 70, 0], [0, 0, 0]], classes),
    )
    south = FarmFindings(
        photos=300,
        photographs=150,
        photographs_also_elsewhere=7,
        classes=classes,
        classes_gained=(),
        bytes_sent=2_000_000,
        alone=scored([[60, 40, 0], [40, 60, 0], [40, 0, 60]], classes),
        shared=scored([[80, 20, 0], [10, 90, 0], [40, 0, 60]], classes),
        personal=scored([[90, 10, 0], [10, 90, 0], [10, 0, 90]], classes),
        left_out=scored([[40, 60, 0], [60, 40, 0], [0, 0, 0]], classes),
    )
    return Findings(
        method="oneshot",
        encoder="tiny",
        privacy=privacy_statement(PrivacyConfig(masked=False, quorum=2, one_computer=True), 2),
        classes=classes,
        photos=500,
        photographs=243,
        photos_handed_over=0,
        alone=scored([[150, 50, 0], [50, 150, 0], [40, 0, 60]], classes),
        shared=scored([[160, 30, 10], [20, 180, 0], [40, 0, 60]], classes),
        personal=scored([[182, 18, 0], [18, 182, 0], [10, 0, 90]], classes),
        farms={"north": north, "south": south},
        problems=(),
    )


def changed(model, **fields):
    return model.model_copy(update=fields)


def markup(findings, section):
    return re.search(rf'<section id="{section}".*?</section>', render(findings), re.S)[0]


def text(findings, section):
    inline = re.sub(r"</?(b|code)>", "", markup(findings, section))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inline)).split())


def elements(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found
