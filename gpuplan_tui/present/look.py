"""The parts of memory, and how each is drawn with and without colour."""

from dataclasses import dataclass

from rich.text import Text


@dataclass(frozen=True)
class Part:
    key: str
    label: str
    letter: str
    colour: str

    def of(self, holder: object) -> int:
        size: int = getattr(holder, f"{self.key}_bytes")
        return size


# Mid tones, which read on dark and on light backgrounds.
CONTEXT = Part("context", "context", "c", "#6b7280")
FRAGMENTATION = Part("fragmentation", "fragmentation", "f", "#9aa3b2")
TENSORS = (
    Part("weights", "weights", "W", "#4a8fe7"),
    Part("optimizer", "optimizer", "O", "#9b7be0"),
    Part("gradients", "gradients", "G", "#2bb5b0"),
    Part("kv_cache", "KV cache", "K", "#2bb5b0"),
    Part("activations", "activations", "A", "#e8a23b"),
    Part("logits", "logits", "L", "#e0699c"),
    Part("temporaries", "temporaries", "T", "#8fb548"),
    Part("communication", "comm buffers", "B", "#c2703d"),
)
PARTS = (CONTEXT, *TENSORS, FRAGMENTATION)

GOOD, DOUBTFUL, BAD = "#2e9e5b", "#c98a12", "#d64545"


@dataclass(frozen=True)
class Look:
    """Without colour, each part is drawn with its own letter."""

    colour: bool = True
    unicode: bool = True

    @property
    def blocks(self) -> bool:
        return self.colour and self.unicode

    def sign(self, fancy: str, plain: str) -> str:
        return fancy if self.unicode else plain

    def swatch(self, part: Part) -> Text:
        block = "▒" if part is FRAGMENTATION else "■"
        return Text(block if self.blocks else part.letter, part.colour)

    def fill(self, part: Part) -> tuple[str, str]:
        """One cell of a bar, and its style."""
        block = "▒" if part is FRAGMENTATION else "█"
        return block if self.blocks else part.letter, part.colour
