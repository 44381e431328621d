"""The stages that a command will run, with their costs relative to reading the log (see `engine.progress.Stage`).

The costs are rough. They only matter until a stage has begun, after which its own pace takes over.
"""

READING = {"read": 1.0, "encode ids": 0.05, "pivot": 0.5}
SAVING = {"save": 0.15}
USUAL_TRAINING = 3.0
TRAINING = {
    "auto": {"train auto": 12.0},
    "slim": {"train slim": 2.0, "solve slim": 2.0},
    "hybrid": {"train hybrid": 12.0},
    "fm": {"train fm": 12.0},
    "popular": {"train popular": 0.1},
    "buy-again": {"train buy-again": 0.1},
}


def training(model: str) -> dict[str, float]:
    return READING | TRAINING.get(model, {f"train {model}": USUAL_TRAINING}) | SAVING


def demo() -> dict[str, float]:
    return {"generate": 1.0} | training("auto") | {"rank": 2.0}
