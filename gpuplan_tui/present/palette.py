"""Our colours on a terminal that has 256, sixteen or none, and on a light background."""

import colorsys
import math
from functools import lru_cache

from rich.color import Color
from rich.color_triplet import ColorTriplet
from rich.style import Style

from .look import TENSORS

_BLACK, _RED, _GREEN, _YELLOW, _BLUE, _MAGENTA, _CYAN = range(7)
_GREY, _BRIGHT_MAGENTA, _WHITE = 8, 13, 15
# Where each hue ends, in degrees. The nearest colour by distance makes most mid tones grey.
_HUES = ((25, _RED), (65, _YELLOW), (160, _GREEN), (195, _CYAN), (245, _BLUE), (320, _MAGENTA))
# Seven parts can share a bar, and there are six hues.
_EXACT = {Color.parse(p.colour).triplet: _BRIGHT_MAGENTA for p in TENSORS if p.letter == "B"}
_LEAST_SATURATION, _FADED = 0.25, 0.48
_DEFAULT = Color.default()
LEAST_CONTRAST = 4.0
_LEVELS = (0, 95, 135, 175, 215, 255)  # of xterm's cube


def _of_256(colour: Color) -> Color:
    """The nearest, greys included. Rich's own choice turns a slate panel navy."""
    if (wanted := colour.triplet) is None:
        return colour
    # A tie goes up, which keeps the optimizer's violet apart from the weights' blue.
    red, green, blue = (
        min(range(5, -1, -1), key=lambda at: abs(_LEVELS[at] - part)) for part in wanted
    )
    grey = min(max(round((sum(wanted) / 3 - 8) / 10), 0), 23)
    near = Color.from_ansi(16 + 36 * red + 6 * green + blue), Color.from_ansi(232 + grey)
    return min(near, key=lambda each: math.dist(each.get_truecolor(), wanted))


@lru_cache(1024)
def in_256(style: Style) -> Style:
    fore, back = (colour and _of_256(colour) for colour in (style.color, style.bgcolor))
    return style + Style.from_color(fore, back)


def _of_sixteen(colour: Color) -> Color:
    if colour.triplet is None:
        return colour
    hue, saturation, value = colorsys.rgb_to_hsv(*colour.triplet.normalized)
    if saturation < _LEAST_SATURATION or value < 0.25:
        return Color.from_ansi(_GREY) if 0.25 <= value < 0.8 else _DEFAULT
    by_hue = next((number for end, number in _HUES if hue * 360 < end), _RED)
    return Color.from_ansi(_EXACT.get(colour.triplet, by_hue))


@lru_cache(1024)
def in_sixteen(style: Style) -> Style:
    """The terminal's own colours. Near black and near white become its text and background."""
    back = style.bgcolor and _of_sixteen(style.bgcolor)
    fore = style.color and _of_sixteen(style.color)
    if back and not back.is_default and (fore is None or fore.is_default):
        if back.number in (_GREEN, _YELLOW, _CYAN):  # bold would turn black into grey
            return style + Style(color=Color.from_ansi(_BLACK), bgcolor=back, bold=False)
        fore = Color.from_ansi(_WHITE)
    return style + Style.from_color(fore, back)


@lru_cache(1024)
def in_none(style: Style) -> Style:
    """What stood out by its background stands out in reverse."""
    back = in_sixteen(style).bgcolor
    return style.without_color + Style(reverse=True if back and not back.is_default else None)


def _luminance(colour: ColorTriplet) -> float:
    red, green, blue = (
        part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4
        for part in colour.normalized
    )
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)


def contrast(one: ColorTriplet, other: ColorTriplet) -> float:
    """WCAG's ratio, from 1 to 21."""
    low, high = sorted((_luminance(one), _luminance(other)))
    return (high + 0.05) / (low + 0.05)


@lru_cache(1024)
def on_light(style: Style) -> Style:
    """Darkens a colour that suits a bar until it also suits words."""
    fore = style.color and style.color.triplet
    back = style.bgcolor and style.bgcolor.triplet
    if not fore or not back or _luminance(back) < 0.5 or style.reverse:
        return style
    if colorsys.rgb_to_hsv(*fore.normalized)[1] < _FADED:  # as a stale answer is, on purpose
        return style
    while contrast(fore, back) < LEAST_CONTRAST:
        fore = ColorTriplet(*(int(part * 0.95) for part in fore))
    return style + Style(color=Color.from_triplet(fore))
