"""WCMNet's two stages: alignment of the domains (eq. 7), then rounds of self-training (eq. 10)."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rs_blocks import MWA, Pretrained
from rs_engine import Batch, Stage, Task, cosine
from rs_engine.schedules import warmed
from rs_losses import IGNORE, bce_dice_loss
from wcmnet.alignment import Discriminator, consistency_loss, feature_loss
from wcmnet.extras.lookalikes import scrambled, shadowed
from wcmnet.extras.pasting import pasted_pixels
from wcmnet.model import WCMNet
from wcmnet.recipes import STYLE_PICTURE, WCMRecipe
from wcmnet.self_training import Round, follow, pseudo_labels, rounds, teacher_rate
from wcmnet.style import on_target_scale, with_gaps
from wcmnet.style_picture import style_picture
from wcmnet.views import recoloured, turned

_FITTED_PATCHES = 256


class WCMTask(Task):
    """The student learns. `model` is its teacher, a moving average of it, which labels the target and is kept."""

    model: WCMNet
    recipe: WCMRecipe

    def __init__(self, recipe: WCMRecipe, channels: Mapping[str, int], logits: int) -> None:
        super().__init__(recipe)
        self.student = WCMNet(
            optical_channels=channels["optical"],
            outputs=logits,
            backbone=recipe.backbone,
            stages=recipe.stages,
            widths=recipe.widths,
            states=recipe.states,
            mamba=recipe.mamba,
            gate=recipe.gate,
        )
        encoder = self.student.backbone
        encoder.freeze(self.is_pretrained and recipe.frozen)
        shared = {id(encoder): encoder} if encoder.frozen else {}
        self.model = copy.deepcopy(self.student, shared).requires_grad_(False)
        self.model.snapping = recipe.snapping
        self.mwa = MWA(channels["optical"], edge_gain=recipe.edge_gain) if recipe.restyle else nn.Identity()
        self.discriminator = Discriminator(recipe.widths[0]) if recipe.adversarial_weight else None
        self.round: Round | None = None  # Stage I has none

    def backbones(self) -> list[Pretrained]:
        return self.model.backbones()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.recipe.fixed_statistics and self.is_pretrained:
            self.student.backbone.eval()
        return self

    def start(self, steps: Iterator[list[Batch]]) -> None:
        self.student.load_state_dict(self.model.state_dict())
        if isinstance(self.mwa, MWA):
            batches = [batch for step in islice(steps, _FITTED_PATCHES // self.recipe.batch + 1) for batch in step]
            target = torch.cat([with_gaps(batch.target) for batch in batches if batch.target])
            self.mwa.fit(torch.cat([self._before_restyling(batch) for batch in batches]), target)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        source, labels = self._restyled(batch), batch.labels
        if batch.target:
            source, labels = self._with_lookalikes(source, labels, batch.target.layers["optical"])
        source = recoloured(source, self.recipe.recolour)
        if batch.target and self.round:
            return self._self_train(source, labels, batch, self.round)
        if batch.target and self.recipe.aligns:
            return self._align(source, labels, batch)
        logits, outlines = self.without_outlines(self.student(source), batch)
        return {"loss": bce_dice_loss(logits, labels) + outlines}

    def adamw(self, parameters: Iterable[Any]) -> Optimizer:
        recipe = self.recipe
        if recipe.decoupled_decay:
            return super().adamw(parameters)
        return torch.optim.Adam(parameters, lr=recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)

    def after_step(self, step: int) -> None:
        follow(self.model, self.student, teacher_rate(step, self.recipe.teacher_rate))

    def pictures(self, batch: Batch) -> dict[str, Any]:
        if not batch.target:
            return {}
        is_building = self._teach(batch.target.layers["optical"])[:, 0] >= self.recipe.threshold
        return {STYLE_PICTURE: style_picture(batch, self._restyled(batch), batch.target, is_building)}

    def stages(self) -> list[Stage]:
        recipe = self.recipe
        share = recipe.self_training_share if recipe.rounds else 0.0
        stages = [Stage("stage I", partial(self._begin, None), self._schedule(0, 1 - share), 1 - share)]
        first = Round(recipe.confidence, recipe.lean)
        last = Round(recipe.last_confidence, recipe.lean * (1 - recipe.lean_fade))
        for number, round_ in enumerate(rounds(first, last, recipe.rounds)):
            length = share / recipe.rounds
            schedule = self._schedule(1 - share + number * length, length)
            stages.append(Stage(f"round {number + 1}", partial(self._begin, round_), schedule, length))
        return stages

    def _before_restyling(self, batch: Batch) -> Tensor:
        return on_target_scale(batch) if self.recipe.raw_style else with_gaps(batch)

    def _restyled(self, batch: Batch) -> Tensor:
        return self.mwa(self._before_restyling(batch)).nan_to_num(0)

    def _with_lookalikes(self, source: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        recipe = self.recipe
        if recipe.shadows:
            source = shadowed(source, labels, target, recipe.shadows)
        if count := math.ceil(recipe.decoys * len(source)):
            # With buildings on it, a decoy cannot be dismissed as a whole.
            pasted = pasted_pixels(labels[:count], recipe.pasting, recipe.pasted_margin)
            source = torch.cat([source, source[:count].where(pasted[:, None], scrambled(target[-count:]))])
            labels = torch.cat([labels, labels[:count] * pasted])
        return source, labels

    def _align(self, source: Tensor, labels: Tensor, batch: Batch) -> dict[str, Tensor]:
        target = batch.target
        assert target
        recipe, count = self.recipe, len(source)
        kept = slice(max(1, round(len(target.labels) * recipe.aligned_share)))
        images, valid = target.layers["optical"][kept], target.labels[kept] != IGNORE
        images, expected, valid = turned(images, self._teach(images), valid)
        outputs, features = self.student.heads(torch.cat([source, images]))
        logits, outlines = self.without_outlines(outputs, batch)
        parts = {"segmentation": bce_dice_loss(logits[:count], labels) + outlines}
        parts["feature"] = feature_loss(features[:count], labels, features[count:], pseudo_labels(expected, valid, 0.5))
        parts["pixel"] = consistency_loss(logits[count:], expected, valid)
        loss = parts["segmentation"] + recipe.feature_weight * parts["feature"] + recipe.pixel_weight * parts["pixel"]
        if self.discriminator:
            parts["adversarial"], parts["discriminator"] = self.discriminator(features[:count], features[count:])
            loss = loss + recipe.adversarial_weight * parts["adversarial"] + parts["discriminator"]
        return {"loss": loss, **parts}

    def _self_train(self, source: Tensor, labels: Tensor, batch: Batch, round_: Round) -> dict[str, Tensor]:
        target = batch.target
        assert target
        recipe, images, valid = self.recipe, target.layers["optical"], target.labels != IGNORE
        images, probabilities, valid = turned(images, self._teach(images), valid)
        images = recoloured(images, recipe.recolour)
        guessed = pseudo_labels(
            probabilities, valid, round_.threshold, lean=round_.lean, background_lean=recipe.background_lean
        )
        share = (guessed == 1).sum() / (guessed != IGNORE).sum().clamp_min(1)
        count = len(images)
        pasted = pasted_pixels(labels[:count], recipe.pasting, recipe.pasted_margin)
        images = source[:count].where(pasted[:, None], images)
        guessed, valid = labels[:count].where(pasted, guessed), valid & ~pasted
        logits, outlines = self.without_outlines(self.student(torch.cat([source, images])), batch)
        on_source, on_target = logits.split([len(source), count])
        parts = {
            "segmentation": bce_dice_loss(on_source, labels) + outlines,
            "pseudo_label": bce_dice_loss(on_target, guessed),
            "consistency": consistency_loss(on_target, probabilities, valid),
        }
        loss = parts["segmentation"] + recipe.pseudo_label_weight * parts["pseudo_label"]
        return {"loss": loss + recipe.consistency_weight * parts["consistency"], **parts, "pseudo_share": share}

    @torch.no_grad()
    def _teach(self, images: Tensor) -> Tensor:
        return self.model.eval()(images)[:, :1].float().sigmoid()

    def _begin(self, round_: Round | None) -> list[Optimizer]:
        self.round, recipe = round_, self.recipe
        optimizers = [self.adamw_with_backbone(self.student)]
        if self.discriminator and not round_:
            optimizers.append(torch.optim.Adam(self.discriminator.parameters(), recipe.learning_rate, (0.9, 0.99)))
        return optimizers

    def _schedule(self, start: float, length: float) -> Callable[[float], float]:
        """The part of the run's schedule that falls into a stage. Each stage's new optimizer warms up."""
        recipe, fall = self.recipe, cosine()

        def factor(progress: float) -> float:
            through = start + progress * length
            level = (
                0.5 ** (through * recipe.epochs // recipe.halving_epochs) if recipe.halving_epochs else fall(through)
            )
            return level * warmed(progress, recipe.warm_up)

        return factor
