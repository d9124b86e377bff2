"""The presets, and the ablations of Tables 4 and 5."""

from dataclasses import dataclass, replace

from rs_engine import AdaptingRecipe
from rs_io import InputError


@dataclass(frozen=True, kw_only=True)
class WCMRecipe(AdaptingRecipe):
    """The preset's values, each of which a flag can replace."""

    frozen: bool | None = None
    """Keep a pretrained encoder's weights fixed. By default only a plain vision transformer's are."""
    widths: tuple[int, ...] = (512, 256, 128, 64, 32)
    """Channels of each GLMB and of the decoder beside it, coarse to fine, then of the last map."""
    states: int = 16
    """Size of the scan's state."""
    mamba: bool = True
    """Use GLMB's scan."""
    gate: bool = True
    """Use GLMB's gate."""
    snapping: int = 0
    """Passes that move the outlines of maps and pseudo-labels onto the imagery's edges."""
    fixed_statistics: bool = False
    """Keep a pretrained encoder's batch-norm statistics."""
    decoupled_decay: bool = True
    """Use AdamW, and not Adam, which adds the weight decay to the gradient."""
    raw_style: bool = False
    """Run MWA on the imagery's own values. Otherwise each side is standardised first, which leaves MWA little to do."""
    edge_gain: float = 1.0
    """MWA's factor on horizontal and vertical detail."""
    recolour: float = 0.0
    """Strength of the random changes of contrast, brightness and colour in what the student sees."""
    decoys: float = 0.0
    """Target patches with their shapes scrambled away, which are learnt as background, for each source patch."""
    shadows: float = 0.0
    """Chance that a source patch's background gets ragged shadows, as dark as the target's."""
    feature_weight: float = 1.0
    """Stage I: weight of the distance between the domains' feature statistics."""
    pixel_weight: float = 0.01
    """Stage I: weight of consistency under flips and rotations."""
    adversarial_weight: float = 0.001
    """Stage I: weight of the adversarial loss."""
    aligned_share: float = 1.0
    """Stage I: target patches for each source patch, 1 at most."""
    rounds: int = 3
    """Stage II: rounds of pseudo-labels; 0 for none."""
    self_training_share: float = 0.5
    """Stage II: its share of the steps."""
    confidence: float = 0.9
    """Stage II: confidence that a pseudo-label needs in the first round."""
    last_confidence: float = 0.7
    """Stage II: the same in the last round."""
    lean: float = 1.0
    """Stage II: how far the confidence that a building needs is lowered, from 0 (not) to 1 (to one half)."""
    lean_fade: float = 0.0
    """Stage II: the share of --lean that is gone by the last round."""
    background_lean: float = 0.0
    """Stage II: as --lean, for the background. Raise it if buildings swell over terraces and driveways."""
    pasting: float = 0.0
    """Chance that a source patch's buildings are pasted into a decoy and, in Stage II, into a target patch."""
    pasted_margin: int = 4
    """Pixels of their surroundings that are pasted with them."""
    pseudo_label_weight: float = 1.0
    """Stage II: weight of the loss on pseudo-labels."""
    consistency_weight: float = 1.0
    """Stage II: weight of consistency with the teacher."""
    teacher_rate: float = 0.999
    """Share of its weights that the mean teacher keeps at each step, once warmed up."""
    halving_epochs: int = 5
    """Epochs after which the learning rate halves; 0 for a cosine."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, low in ("confidence", 0.5), ("last_confidence", 0.5), ("self_training_share", 0), ("teacher_rate", 0):
            if not low <= (value := getattr(self, name)) < 1:
                raise InputError(f"--{name.replace('_', '-')} is {value}: give a number from {low} to under 1")
        for name in "lean", "lean_fade", "background_lean", "aligned_share", "pasting", "decoys", "shadows":
            if (value := getattr(self, name)) > 1:
                raise InputError(f"--{name.replace('_', '-')} is {value}: give a number from 0 to 1")

    @property
    def aligns(self) -> bool:
        return bool(self.feature_weight or self.pixel_weight or self.adversarial_weight)

    @property
    def adapts(self) -> bool:
        return self.restyle or self.aligns or self.rounds > 0 or self.decoys > 0 or self.shadows > 0


PAPER = WCMRecipe(
    epochs=20,
    patch=128,
    batch=8,
    finest=0.3,
    learning_rate=1e-4,
    weight_decay=1e-5,
    decoupled_decay=False,
    raw_style=True,
    lean=0.0,
    select="last",
)

SMALL = replace(
    PAPER,
    backbone="resnet18",
    stages=3,
    widths=(64, 48, 32, 16),
    states=4,
    fixed_statistics=True,
    backbone_rate=0.07,
    enlargement=1.67,
    epochs=30,
    outlines=True,
    patch=64,
    learning_rate=6e-3,
    weight_decay=0.01,
    decoupled_decay=True,
    warm_up=0.05,
    halving_epochs=0,
    flips=True,
    rotations=True,
    rescale=0.3,
    dense_weight=3.0,
    recolour=0.4,
    self_training_share=0.6,
    lean=0.8,
    lean_fade=0.6,
    snapping=4,
    pasting=0.8,
    decoys=0.25,
    shadows=0.5,
    aligned_share=0.25,
    validations=1,
)

# A network that starts at random is unsure of everything at first, so its pseudo-labels come later and lean less.
DEMO = {
    "steps": 300,
    "patch": 48,
    "weights": "none",
    "stages": 2,
    "widths": (48, 32, 16),
    "enlargement": 1.0,
    "self_training_share": 0.4,
    "lean": 0.3,
}

# No row of a table has these, or it would credit them to the paper's parts. All rows keep the preset's snapping.
_NO_EXTRAS = {"decoys": 0.0, "shadows": 0.0, "pasting": 0.0, "lean": 0.0}

_BASE = {
    **_NO_EXTRAS,
    "restyle": False,
    "mamba": False,
    "gate": False,
    "feature_weight": 0.0,
    "pixel_weight": 0.0,
    "adversarial_weight": 0.0,
    "rounds": 0,
}

VARIANTS: dict[str, dict[str, object]] = {
    "no-extras": {**_NO_EXTRAS},
    "source-only": {**_BASE},
    "mwa-only": {**_BASE, "restyle": True},
    "mamba-only": {**_BASE, "mamba": True},
    "gate-only": {**_BASE, "gate": True},
    "pseudo-labels-only": {**_BASE, "rounds": PAPER.rounds},
}

STYLE_PICTURE = "style.png"

STUDIES = {
    "table-4": ("no-extras", "source-only", "mwa-only"),
    "table-5": ("no-extras", "source-only", "mamba-only", "gate-only", "pseudo-labels-only"),
}
