"""The themes that `t` steps through. The palette offers Textual's others too."""

from textual.theme import Theme

DARK = Theme(
    name="gpuplan-dark",
    primary="#4a8fe7",
    secondary="#9b7be0",
    accent="#e8a23b",
    success="#2e9e5b",
    warning="#e8a23b",
    error="#e05d5d",
    foreground="#dde2ea",
    background="#14171c",
    surface="#1c2027",
    panel="#272d37",
    dark=True,
)
LIGHT = Theme(
    name="gpuplan-light",
    primary="#2563c9",
    secondary="#7552c7",
    accent="#a8620a",
    success="#227a46",
    warning="#a8620a",
    error="#c03535",
    foreground="#1d232d",
    background="#fbfbfc",
    surface="#eef0f4",
    panel="#dde1e8",
    dark=False,
)
# The terminal's own colours. It never assumes a background, so it suits a light one too.
ANSI = Theme(
    name="ansi-dark",
    ansi=True,
    primary="ansi_blue",
    secondary="ansi_magenta",
    accent="ansi_yellow",
    success="ansi_green",
    warning="ansi_yellow",
    error="ansi_red",
    foreground="ansi_default",
    background="ansi_default",
    surface="ansi_default",
    panel="ansi_default",
    boost="ansi_default",
    variables={
        "ansi-background": "ansi_default",
        "ansi-foreground": "ansi_default",
        "text-primary": "ansi_cyan",
        "border": "ansi_blue",
        "block-cursor-background": "ansi_blue",
        "block-cursor-blurred-background": "ansi_blue",
        "footer-key-foreground": "ansi_cyan",
        "input-selection-foreground": "ansi_black",
        **dict.fromkeys(
            (f"scrollbar-background{state}" for state in ("", "-hover", "-active")), "ansi_default"
        ),
    },
)
CYCLE = (DARK.name, LIGHT.name, ANSI.name)
