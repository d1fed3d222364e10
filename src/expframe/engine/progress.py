"""What a stage has done so far, as plain values. Checkpoints store them by these names."""

from dataclasses import dataclass, field

from expframe.runs.result import Epoch, Metrics


@dataclass
class Progress:
    step: int = 0  # how many steps are done, skipped ones included
    reviewed: bool = False  # whether the evaluation and history entry after this step are done
    exact: bool = True
    history: list[Epoch] = field(default_factory=list)
    epoch_sums: dict[str, float] = field(default_factory=dict)
    epoch_samples: int = 0
    first_loss: float | None = None
    running_loss: float | None = None
    skipped: int = 0
    skipped_in_a_row: int = 0
    initial_metrics: Metrics = field(default_factory=dict)
    latest_metrics: Metrics = field(default_factory=dict)
    best_metrics: Metrics = field(default_factory=dict)
    best_step: int = 0
    scores: list[float] = field(default_factory=list)
    """The monitored metric at each evaluation, signed so that higher is better."""
    first_epoch_sha256: str | None = None  # of the scored weights, for benchmark=epoch_accuracy
    timed_samples: int = 0
    timed_seconds: float = 0.0
    bytes_held: int = 0
    step_rates: list[float] = field(default_factory=list)  # each step's samples a second
    seconds: dict[str, float] = field(default_factory=dict)

    def record_step(self, terms: dict[str, float], samples: int) -> None:
        self.step, self.reviewed, self.skipped_in_a_row = self.step + 1, False, 0
        for name, mean in terms.items():
            self.epoch_sums[name] = self.epoch_sums.get(name, 0.0) + mean * samples
        self.epoch_samples += samples
        loss = sum(terms.values())
        if self.step == 1:
            self.first_loss = loss
        before = loss if self.running_loss is None else self.running_loss
        self.running_loss = 0.9 * before + 0.1 * loss

    def record_skipped_step(self) -> None:
        self.step, self.reviewed = self.step + 1, False
        self.skipped += 1
        self.skipped_in_a_row += 1

    def record_evaluation(self, metrics: Metrics, score: float) -> None:
        if not self.scores or score > max(self.scores):
            self.best_metrics, self.best_step = metrics, self.step
        self.latest_metrics = metrics
        self.scores.append(score)

    def end_epoch(self, metrics: Metrics) -> Epoch:
        terms = {name: total / self.epoch_samples for name, total in self.epoch_sums.items()}
        loss = sum(terms.values()) if terms else None
        number = len(self.history) + 1
        entry = Epoch(epoch=number, step=self.step, loss=loss, terms=terms, metrics=metrics)
        self.history.append(entry)
        self.epoch_sums, self.epoch_samples = {}, 0
        return entry

    @property
    def evaluations_since_best(self) -> int:
        return len(self.scores) - 1 - self.scores.index(max(self.scores)) if self.scores else 0

    @property
    def samples_per_second(self) -> float | None:
        return self.timed_samples / self.timed_seconds if self.timed_seconds else None
