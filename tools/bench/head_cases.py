"""The shapes and options at which the head is compared with PyTorch, beside those that `tessera bench head` times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HeadCase:
    title: str
    batch: int = 1024
    classes: int = 1_000_000
    features: int = 512
    type: str = "arcface"
    optimizer: str = "sgd"
    scale: float = 64
    label_smoothing: float = 0
    sub_centers: int = 1
    class_margins: bool = False
    storage: str = "float32"

    def words(self) -> list[str]:
        """The arguments of `tessera bench`. Joined, they name the case."""
        words = ["head", f"batch={self.batch}", f"classes={self.classes}", f"features={self.features}"]
        words += [f"optimizer.type={self.optimizer}", f"head.type={self.type}", f"head.storage={self.storage}"]
        words += [f"head.label_smoothing={self.label_smoothing}", f"head.sub_centers={self.sub_centers}"]
        if self.type != "fc":
            words.append(f"head.scale={self.scale}")
        if self.class_margins:
            words.append("head.class_margins={}")
        return words

    @property
    def name(self) -> str:
        return " ".join(self.words())

    @property
    def update_bytes(self) -> int:
        """For each weight: the row and its moments, read and written, and a float32 row's bfloat16 copy."""
        arrays = 3 if self.optimizer == "adamw" else 2
        return 4 * arrays if self.storage == "bfloat16" else 8 * arrays + 2


HEAD_CASES = [
    HeadCase("1,000,000 classes"),
    *(HeadCase(f"Embeddings of {width:,}", features=width) for width in (128, 256, 768, 1024)),
    HeadCase("AdamW", optimizer="adamw"),
    HeadCase("`fc`", type="fc"),
    HeadCase("Label smoothing", label_smoothing=0.1),
    HeadCase("333,333 classes of 3 sub-centres", classes=333_333, sub_centers=3),
    HeadCase("Batch 8192, 250,000 classes", batch=8192, classes=250_000),
    HeadCase("AdaFace", type="adaface"),
    HeadCase("Margins by class size", class_margins=True),
    HeadCase("Scale 80", scale=80),
    *(
        HeadCase(f"bfloat16 rows, batch {batch}, 2,000,000 classes", batch, 2_000_000, storage="bfloat16")
        for batch in (128, 1024)
    ),
]
