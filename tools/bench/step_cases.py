"""The networks and batches at which a whole step is compared with PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Network:
    title: str
    keys: tuple[str, ...]
    size: int
    classes: int
    optimizer: str
    multiply_adds: float  # of one image's forward pass


NETWORKS = {
    "iresnet50": Network("iResNet-50", ("model.type=iresnet",), 112, 93_431, "sgd", 6.31e9),
    "iresnet100": Network("iResNet-100", ("model.depths=[3,13,30,3]",), 112, 360_232, "sgd", 12.1e9),
    "resnet50": Network("ResNet-50", ("model.type=resnet",), 224, 81_313, "sgd", 4.09e9),
    "vit": Network("ViT-B/16", ("model.type=vit",), 224, 81_313, "adamw", 17.6e9),
    "face_vit": Network(
        "`face_vit` S",
        ("model.type=face_vit", "model.token_dropout=0", "model.stochastic_depth=0.05"),
        112,
        93_431,
        "adamw",
        5.75e9,
    ),
    "mobilefacenet": Network("`mobilefacenet`", ("model.type=mobilefacenet",), 112, 93_431, "sgd", 0.44e9),
}


@dataclass(frozen=True)
class StepCase:
    model: str
    batch: int

    @property
    def network(self) -> Network:
        return NETWORKS[self.model]

    def words(self) -> list[str]:
        """The arguments of `tessera bench`. Joined, they name the case."""
        network = self.network
        sizes = [f"batch={self.batch}", f"size={network.size}", f"classes={network.classes}"]
        return ["step", *sizes, f"optimizer.type={network.optimizer}", *network.keys]

    @property
    def name(self) -> str:
        return " ".join(self.words())


STEP_CASES = [
    *(StepCase("iresnet50", batch) for batch in (64, 200)),
    *(StepCase("iresnet100", batch) for batch in (96, 64, 200)),
    *(StepCase("resnet50", batch) for batch in (256, 64, 200)),
    *(StepCase(model, 128) for model in ("vit", "face_vit", "mobilefacenet")),
]
